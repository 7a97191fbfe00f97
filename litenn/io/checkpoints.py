"""All that a run needs to go on as if it had never stopped, in one safetensors file.

Tensors are named `model.<name>` and `optimizer.<name>`. All else is JSON in the metadata.
"""

import json
import os
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from litenn.core.context import forbid_in_jit
from litenn.core.interrupts import uninterrupted
from litenn.core.pitfalls import warn_of_pitfall
from litenn.core.tensor import Tensor, as_tensor
from litenn.distributed.team import team
from litenn.io import optimizer_records
from litenn.io.atomic import PathLike
from litenn.io.tensors import Arrays, read, write
from litenn.modules.members import named_tensors
from litenn.modules.module import Module, state_of
from litenn.ops.arguments import as_int
from litenn.ops.elementwise.random import stream
from litenn.ops.state import assign_all
from litenn.optim.calls import MASTER, State
from litenn.optim.members import spread_counters
from litenn.optim.optimizer import Optimizer, engine_of
from litenn.optim.options import Options

Part = TypeVar("Part")
Models = Module | Mapping[str, Module]
Optimizers = Optimizer | Mapping[str, Optimizer] | None

_RECORD_KEY = "litenn_checkpoint"


class _Record(NamedTuple):
    random: list[tuple[int, int]]  # the seed and the draws of each rank
    optimizers: dict[str, optimizer_records.Record]
    extra: dict[str, Any]
    is_complete: bool  # older files may lack some of a model's tensors


def save_checkpoint(path: PathLike, model: Models, optimizer: Optimizers = None, **extra: Any) -> None:
    """Save a model, its optimizer, the random state and `extra`, which is JSON data, to `path`.

    `model` and `optimizer` may each be a dict of several. Among several ranks, rank 0 alone writes.
    """
    forbid_in_jit("save a checkpoint", "Save it outside")
    models, optimizers = _parts(model, optimizer)
    weights = _prefixed({prefix: each.state() for prefix, each in models.items()})
    records = {
        prefix: optimizer_records.record_of(engine_of(each), weights) for prefix, each in optimizers.items()
    }
    fields = {"random": team.random_states(), **optimizer_records.as_fields(records), "extra": extra}
    metadata = {_RECORD_KEY: json.dumps(fields, default=_as_json)}
    if team.rank == 0:
        state = _prefixed({prefix: type(each).state(each) for prefix, each in optimizers.items()})
        write(path, weights | state, metadata, optimizer_records.format_version(records.values()))
    else:
        team.files_under_way.add(os.path.abspath(path))


def load_checkpoint(path: PathLike, model: Models, optimizer: Optimizers = None) -> dict[str, Any]:
    """Restore `model`, `optimizer` and the random state from `path`, and return the saved `extra`.

    If anything does not fit, nothing changes. Without `optimizer`, only the weights are loaded; with `{}`,
    the random state is too.
    """
    forbid_in_jit("load a checkpoint", "Load it outside")
    models, optimizers = _parts(model, optimizer)
    name = os.fspath(path)
    if os.path.abspath(path) in team.files_under_way:
        raise RuntimeError(f"rank 0 may still be writing {name}; call world.barrier() before loading it")
    arrays, metadata = read(path)
    record = _record(name, metadata)
    if not optimizers:
        arrays = {key: array for key, array in arrays.items() if not key.startswith("optimizer.")}
    uninterrupted(_restore, name, models, optimizers, arrays, record, optimizer is not None)
    return record.extra


def _restore(
    path: str,
    models: Mapping[str, Module],
    optimizers: Mapping[str, Optimizer],
    arrays: Arrays,
    record: _Record,
    resumes: bool,
) -> None:
    """Nothing that follows `assign_all` may fail."""
    weights = _prefixed({prefix: state_of(each) for prefix, each in models.items()})
    unsaved = [] if record.is_complete else _unsaved_names(path, models, arrays)
    tensors, values, resumed = dict(weights), dict(arrays), []
    for prefix, each in optimizers.items():
        key = f"{prefix}.iteration"
        if prefix not in record.optimizers or key not in arrays:
            raise ValueError(f"{path} holds no {prefix}; its optimizers are {list(record.optimizers)}")
        engine, iteration = engine_of(each), as_int(path, key, values.pop(key), least=0)
        saved, own = record.optimizers[prefix], optimizer_records.record_of(engine, weights)
        subject = f"{path} does not fit: its {prefix}"
        optimizer_records.check(subject, saved, own)
        options = optimizer_records.restored_options(subject, saved, engine.options)
        positions = optimizer_records.positions(saved, own, unsaved)
        places = [at if at is None else f"{prefix}.{at}" for at in positions]
        states = _states_for(each, options, places, values)
        named_state = _prefixed({place: state for place, state in zip(places, states) if place})
        tensors, values = tensors | named_state, spread_counters(named_state, values)
        resumed.append((engine, iteration, options, states))
    assign_all(f"{path} does not fit", tensors, values, optional=unsaved)
    for engine, iteration, options, states in resumed:
        engine.iteration = iteration
        engine.adopt(options, states)
    if resumes:
        own_state = record.random[team.rank if len(record.random) == team.size else 0]
        stream.restart(*own_state, resumption=object())
        team.restore_random_states(record.random)


def _states_for(
    optimizer: Optimizer, options: Options, places: Sequence[str | None], values: Arrays
) -> list[State]:
    """The tensors to load into. Options can decide which there are, as SGD's momentum does."""
    engine = engine_of(optimizer)
    if not engine.state_follows_options:
        return engine.states
    saved: defaultdict[str | None, dict[str, Any]] = defaultdict(dict)
    for key, array in values.items():
        prefix, _, name = key.rpartition(".")
        saved[prefix][name] = array
    states = engine.states_for(
        optimizer, options, keeps=lambda at, name: not places[at] or name in saved[places[at]]
    )
    for weight, place, state in zip(engine.tensors, places, states):
        for name in saved[place].keys() - {*state, MASTER}:  # left from an option that is switched off
            state[name] = as_tensor(saved[place][name], weight.device)
    return states


def _unsaved_names(path: str, models: Mapping[str, Module], saved: Collection[str]) -> list[str]:
    """The first files lack the tensors of jitted submodules, and buffers that had a history."""
    unsaved = []
    for prefix, model in models.items():
        found = named_tensors(model).items()
        names = [f"{prefix}.{name}" for name, (x, is_jitted) in found if is_jitted or x._cell.origin]
        unsaved += [] if any(name in saved for name in names) else names
    if unsaved:
        warn_of_pitfall(f"{path}: {unsaved} were not saved, and keep their values. Save the model again")
    return unsaved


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


def _prefixed(states: Mapping[str, Mapping[str, Tensor]]) -> dict[str, Tensor]:
    return {f"{prefix}.{name}": x for prefix, state in states.items() for name, x in state.items()}


def _as_json(value: object) -> object:
    if isinstance(value, np.generic | np.ndarray) and not value.ndim:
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
            optimizer_records.from_fields(fields),
            dict(fields["extra"]),
            is_complete="options" in fields,
        )
        if not record.random:
            raise ValueError("no random state")
    except (AttributeError, KeyError, OverflowError, TypeError, ValueError) as error:
        raise ValueError(f"{path} has damaged checkpoint metadata ({error!r})") from None
    return record
