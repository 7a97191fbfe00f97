"""What a checkpoint holds of an optimizer besides its state: its options, and the names of its tensors."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from litenn.core.tensor import Tensor
from litenn.optim.engine import Engine
from litenn.optim.options import Options, Values, holds_code

Names = list[str | None]  # in the file; None for a tensor that is in no model
_CODE = {"function": None}  # in the place of an option that is one. A schedule is just None


class Record(NamedTuple):
    kind: str
    options: Values  # as JSON data
    groups: list[tuple[Names, Values]]  # a lone one has no options of its own. Older files leave it out
    has_all_options: bool = True  # older files have only `lr`


def record_of(engine: Engine, weights: Mapping[str, Tensor]) -> Record:
    name_of = {x: name for name, x in sorted(weights.items())}  # a tied weight has several
    options = engine.options
    groups = [([*map(name_of.get, xs)], _as_data(own)) for xs, own in zip(options.tensors, options.own)]
    return Record(engine.name, _as_data(options.shared), groups)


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


def check(subject: str, saved: Record, own: Record) -> None:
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


def positions(saved: Record, own: Record, unsaved: Collection[str]) -> Sequence[int | None]:
    """Where in the file each tensor's state is. Those that have no name to go by keep their order."""
    names = [name for listed, _ in own.groups for name in listed]
    theirs = [name for listed, _ in saved.groups for name in listed] or [x for x in names if x not in unsaved]
    found: defaultdict[str | None, list[int]] = defaultdict(list)
    for position, name in reversed(list(enumerate(theirs))):
        found[name].append(position)
    return [found[name].pop() if found[name] else None for name in names]


def restored_options(subject: str, saved: Record, options: Options) -> Options:
    """A function, such as a schedule, is code. So it stays where there is one, and none is loaded."""

    def merged(ours: Values, theirs: Values, kept: Collection[str]) -> Values:
        loaded = {name: _from_data(x) for name, x in theirs.items() if not _stands_for_code(name, x)}
        stays = {name: x for name, x in ours.items() if name in kept or name in theirs}
        return stays | loaded | {name: x for name, x in ours.items() if holds_code(x)}

    unsaved = () if saved.has_all_options else options.known.keys() - {"lr"}
    groups = [own for _, own in saved.groups] or [{}]
    try:
        if unknown := saved.options.keys() - options.known.keys():
            raise ValueError(f"{options.owner} has no option {min(unknown)!r}")
        own = [merged(ours, theirs, unsaved) for ours, theirs in zip(options.own, groups)]
        return options.with_values(merged(options.shared, saved.options, options.known), own)
    except (KeyError, TypeError, ValueError) as error:
        raise ValueError(f"{subject} has options that do not fit ({error!r})") from None


def _as_data(options: Values) -> Values:
    """A list has a number for each member of an ensemble, so a tuple needs another form."""

    def as_data(value: Any) -> object:
        if holds_code(value):
            return _CODE
        return {"tuple": [*map(as_data, value)]} if isinstance(value, tuple) else np.asarray(value).tolist()

    return {name: None if name == "lr" and callable(x) else as_data(x) for name, x in options.items()}


def _from_data(value: Any) -> object:
    return tuple(map(_from_data, value["tuple"])) if isinstance(value, dict) else value


def _stands_for_code(name: str, data: object) -> bool:
    return data is None if name == "lr" else data == _CODE


def _first_only_in(names: Names, others: Names) -> str:
    return next((name or "a tensor of no model" for name in Counter(names) - Counter(others)), "")
