"""What a checkpoint holds of an optimizer besides its state: its options, and the names of its tensors."""

import numbers
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from litenn.core.tensor import Tensor
from litenn.optim.optimizer import Optimizer
from litenn.optim.options import options_of

Options = dict[str, Any]  # a schedule is None
Names = list[str | None]  # in the file; None for a tensor that is in no model


class Record(NamedTuple):
    kind: str
    options: Options
    groups: list[tuple[Names, Options]]  # a lone one has no options of its own. Older files leave it out
    has_all_options: bool = True  # older files have only `lr`


def record_of(optimizer: Optimizer, weights: Mapping[str, Tensor]) -> Record:
    name_of = {x: name for name, x in sorted(weights.items())}  # a tied weight has several
    groups: list[tuple[Names, Options]] = [([], _as_data(own)) for own in optimizer._own_options]
    for x, index in zip(optimizer._tensors, optimizer._group_of):
        groups[index][0].append(name_of.get(x))
    options = {name: getattr(optimizer, each.store) for name, each in options_of(type(optimizer)).items()}
    return Record(type(optimizer).__name__, _as_data(options), groups)


def as_fields(records: Mapping[str, Record]) -> dict[str, Any]:
    """The keys of the file's metadata that tell of optimizers."""
    groups = {
        prefix: [{"tensors": names, **own} for names, own in each.groups] for prefix, each in records.items()
    }
    return {
        "optimizers": {prefix: (each.kind, each.options["lr"]) for prefix, each in records.items()},
        "options": {prefix: each.options for prefix, each in records.items()},
        "groups": {prefix: own for prefix, own in groups.items() if len(own) > 1},
        "tensors": {prefix: own[0]["tensors"] for prefix, own in groups.items() if len(own) == 1},
    }


def format_version(records: Iterable[Record]) -> int:
    """The oldest that can hold them: 2 has brought groups, and 3 a number for each member of an ensemble."""
    version = 1
    for record in records:
        values = (
            x for options in (record.options, *(own for _, own in record.groups)) for x in options.values()
        )
        version = max(version, 3 if list in map(type, values) else 2 if len(record.groups) > 1 else 1)
    return version


def from_fields(fields: Mapping[str, Any]) -> dict[str, Record]:
    """Raises if they are damaged."""
    options, groups, lone = (fields.get(key, {}) for key in ("options", "groups", "tensors"))
    records = {}
    for prefix, (kind, lr) in fields["optimizers"].items():
        listed = [{"tensors": lone[prefix]}] if prefix in lone else groups.get(prefix, [])
        own = [(list(each["tensors"]), {k: x for k, x in each.items() if k != "tensors"}) for each in listed]
        records[prefix] = Record(kind, {**options.get(prefix, {}), "lr": lr}, own, prefix in options)
    return records


def check(subject: str, saved: Record, own: Record, optimizer: Optimizer) -> None:
    """The lists among the `saved` options become arrays on the way."""
    cure = "Make the same groups, or leave out the optimizer to load only the weights"
    if saved.kind != own.kind:
        raise ValueError(f"{subject} is {saved.kind}, not {own.kind}")
    counts = [len(each.groups) * (len(each.groups) > 1) for each in (saved, own)]
    if counts[0] != counts[1]:
        raise ValueError(
            f"{subject} has {counts[0] or 'no'} groups, but this one has {counts[1] or 'none'}. {cure}"
        )
    for index, ((theirs, _), (ours, _)) in enumerate(zip(saved.groups, own.groups)):
        there, here = _first_only_in(theirs, ours), _first_only_in(ours, theirs)
        if there or here:
            place = f" in group {index}" * (len(own.groups) > 1)
            raise ValueError(
                f"{subject} has {there or 'nothing more'}{place}, where this one has "
                f"{here or 'nothing more'}. {cure}"
            )
    known = options_of(type(optimizer))
    group_options = [own for _, own in saved.groups] or [{}]
    for options in (saved.options, *group_options):
        for name, value in options.items():
            holder = None if options is saved.options else options
            tensors = optimizer._tensors_under(name, holder, group_options)
            try:
                if name != "lr" or value is not None:
                    options[name] = known[name].checked(saved.kind, value, tensors)
            except (KeyError, TypeError, ValueError) as error:
                problem = "options that do not fit" if isinstance(value, list) else "damaged options"
                raise ValueError(f"{subject} has {problem} ({error!r})") from None


def positions(saved: Record, own: Record, unsaved: Collection[str]) -> Sequence[int | None]:
    """Where in the file each tensor's state is. Those that have no name to go by keep their order."""
    names = [name for listed, _ in own.groups for name in listed]
    theirs = [name for listed, _ in saved.groups for name in listed] or [x for x in names if x not in unsaved]
    found: defaultdict[str | None, list[int]] = defaultdict(list)
    for position, name in reversed(list(enumerate(theirs))):
        found[name].append(position)
    return [found[name].pop() if found[name] else None for name in names]


def restore_options(optimizer: Optimizer, saved: Record) -> None:
    """A schedule is code, so it stays where there is one, and none is loaded."""
    known = options_of(type(optimizer))
    for name, value in saved.options.items():
        if value is not None and not callable(getattr(optimizer, known[name].store)):
            setattr(optimizer, known[name].store, value)
    for (_, theirs), own in zip(saved.groups, optimizer._own_options):
        for name in known if saved.has_all_options else ["lr"]:
            if name not in theirs and not callable(own.get(name)):
                own.pop(name, None)
            elif theirs.get(name) is not None and not callable(own.get(name)):
                own[name] = theirs[name]
    optimizer._apply_options()


def _as_data(options: Mapping[str, Any]) -> Options:
    def as_data(value: Any) -> object:
        if np.ndim(value):
            return value.tolist()
        is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
        return None if callable(value) else float(value) if is_number else bool(value)

    return {name: as_data(value) for name, value in options.items()}


def _first_only_in(names: Names, others: Names) -> str:
    return next((name or "a tensor of no model" for name in Counter(names) - Counter(others)), "")
