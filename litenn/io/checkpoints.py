"""All that a run needs to go on as if it had never stopped, in one safetensors file.

Tensors are named `model.<name>` and `optimizer.<name>`. All else is JSON in the metadata.
"""

import json
import os
from collections.abc import Mapping
from typing import Any, NamedTuple, TypeVar

import numpy as np

from litenn.core.context import forbid_in_jit
from litenn.core.interrupts import uninterrupted
from litenn.core.tensor import Tensor
from litenn.distributed.team import team
from litenn.io import optimizer_groups
from litenn.io.atomic import PathLike
from litenn.io.tensors import Arrays, read, write
from litenn.modules.module import Module, unsaved_names
from litenn.ops.arguments import as_int
from litenn.ops.elementwise.random import stream
from litenn.ops.state import assign_all
from litenn.optim.optimizer import Optimizer

Part = TypeVar("Part")
Models = Module | Mapping[str, Module]
Optimizers = Optimizer | Mapping[str, Optimizer] | None

_RECORD_KEY = "litenn_checkpoint"


class _Record(NamedTuple):
    random: list[tuple[int, int]]  # the seed and the draws of each rank
    optimizers: dict[str, tuple[str, float | None]]  # the class, and `lr` unless it is a schedule
    extra: dict[str, Any]
    groups: dict[str, list[optimizer_groups.Saved]]  # of the optimizers that have several


def save_checkpoint(path: PathLike, model: Models, optimizer: Optimizers = None, **extra: Any) -> None:
    """Save a model, its optimizer, the random state and `extra`, which is JSON data, to `path`.

    `model` and `optimizer` may each be a dict of several. Among several ranks, rank 0 alone writes.
    """
    forbid_in_jit("save a checkpoint", "Save it outside")
    models, optimizers = _parts(model, optimizer)
    kinds = {
        prefix: (type(each).__name__, None if callable(each.lr) else float(each.lr))
        for prefix, each in optimizers.items()
    }
    weights = _state(models)
    groups = {
        prefix: saved
        for prefix, each in optimizers.items()
        if (saved := optimizer_groups.saved(each, weights))
    }
    record = json.dumps(_Record(team.random_states(), kinds, extra, groups)._asdict(), default=_as_json)
    if team.rank == 0:
        write(path, weights | _state(optimizers), {_RECORD_KEY: record}, version=2 if groups else 1)
    else:
        team.files_under_way.add(os.path.abspath(path))


def load_checkpoint(path: PathLike, model: Models, optimizer: Optimizers = None) -> dict[str, Any]:
    """Restore `model`, `optimizer` and the random state from `path`, and return the saved `extra`.

    If anything does not fit, nothing changes. Without `optimizer`, only the weights are loaded.
    """
    forbid_in_jit("load a checkpoint", "Load it outside")
    models, optimizers = _parts(model, optimizer)
    name = os.fspath(path)
    if os.path.abspath(path) in team.files_under_way:
        raise RuntimeError(f"rank 0 may still be writing {name}; call world.barrier() before loading it")
    arrays, metadata = read(path)
    record = _record(name, metadata)
    _check_optimizers(name, optimizers, record, arrays)
    if not optimizers:
        arrays = {key: array for key, array in arrays.items() if not key.startswith("optimizer.")}
    uninterrupted(_restore, name, models, optimizers, arrays, record)
    return record.extra


def _restore(
    path: str,
    models: Mapping[str, Module],
    optimizers: Mapping[str, Optimizer],
    arrays: Arrays,
    record: _Record,
) -> None:
    """Nothing that follows `assign_all` may fail."""
    tensors = _state(models)
    unsaved = [
        name for prefix, each in models.items() for name in unsaved_names(path, each, arrays, f"{prefix}.")
    ]
    for prefix, each in optimizers.items():
        optimizer_groups.check(
            f"{path} does not fit: its {prefix}", record.groups.get(prefix, []), each, _state(models)
        )
        tensors |= _optimizer_state(prefix, each, arrays, {tensors[name] for name in unsaved})
    assign_all(f"{path} does not fit", tensors, arrays, optional=unsaved)
    for prefix, each in optimizers.items():
        each.iteration = arrays[f"{prefix}.iteration"].item()
        _, lr = record.optimizers[prefix]
        if lr is not None and not callable(each.lr):
            each._lr = lr
        optimizer_groups.restore(each, record.groups.get(prefix, []))
    stream.restart(*record.random[team.rank if len(record.random) == team.size else 0], resumption=object())
    team.restore_random_states(record.random)


def _optimizer_state(
    prefix: str, optimizer: Optimizer, arrays: Arrays, unsaved: set[Tensor]
) -> dict[str, Tensor]:
    """Weights that an older file lacks were not in `trainables()` either, which shifted the others."""
    state = _state({prefix: optimizer})
    if state.keys() <= arrays.keys():
        return state
    return {f"{prefix}.{name}": x for name, x in optimizer._state_without(unsaved).items()}


def _parts(model: Models, optimizer: Optimizers) -> tuple[dict[str, Module], dict[str, Optimizer]]:
    optimizers = {} if optimizer is None else optimizer
    return _named("model", model, Module), _named("optimizer", optimizers, Optimizer)


def _named(role: str, given: Part | Mapping[str, Part], kind: type) -> dict[str, Part]:
    """Each model or optimizer, by the prefix of its tensors' names."""
    parts = (
        {f"{role}.{key}": each for key, each in given.items()}
        if isinstance(given, Mapping)
        else {role: given}
    )
    for prefix, part in parts.items():
        if not isinstance(part, kind):
            raise TypeError(
                f"a checkpoint's {prefix} must be of type {kind.__name__}, not {type(part).__name__}"
            )
    return parts


def _state(parts: Mapping[str, Module | Optimizer]) -> dict[str, Tensor]:
    return {f"{prefix}.{name}": x for prefix, part in parts.items() for name, x in part.state().items()}


def _as_json(value: object) -> object:
    if isinstance(value, np.generic):
        return value.item()
    raise TypeError(
        f"save_checkpoint: extra values must be JSON data, and a {type(value).__name__} is not. "
        "Convert it, as with .item(), .tolist() or str()"
    )


def _record(path: str, metadata: Mapping[str, str]) -> _Record:
    if _RECORD_KEY not in metadata:
        raise ValueError(f"{path} holds tensors but is not a checkpoint; use model.load_state(nn.load(path))")
    try:
        fields = json.loads(metadata[_RECORD_KEY])
        record = _Record(
            [(int(seed), int(draws)) for seed, draws in fields["random"]],
            {
                prefix: (kind, None if lr is None else float(lr))
                for prefix, (kind, lr) in fields["optimizers"].items()
            },
            dict(fields["extra"]),
            {prefix: optimizer_groups.parsed(each) for prefix, each in fields.get("groups", {}).items()},
        )
        if not record.random:
            raise ValueError("no random state")
        if any(lr is not None and not lr >= 0 for _, lr in record.optimizers.values()):
            raise ValueError("a learning rate is below 0, or not a number")
    except (AttributeError, KeyError, OverflowError, TypeError, ValueError) as error:
        raise ValueError(f"{path} has damaged checkpoint metadata ({error!r})") from None
    return record


def _check_optimizers(
    path: str, optimizers: Mapping[str, Optimizer], record: _Record, arrays: Arrays
) -> None:
    for prefix, each in optimizers.items():
        key = f"{prefix}.iteration"
        if prefix not in record.optimizers or key not in arrays:
            raise ValueError(f"{path} holds no {prefix}; its optimizers are {list(record.optimizers)}")
        kind, _ = record.optimizers[prefix]
        if kind != type(each).__name__:
            raise ValueError(f"{path} does not fit: its {prefix} is {kind}, not {type(each).__name__}")
        as_int(path, key, arrays[key], least=0)
