"""Weights under PyTorch's names and in its layouts. PyTorch itself is not needed.

If einops is installed, it takes tensors too.
"""

import contextlib
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from litenn.core.tensor import Tensor
from litenn.modules.attention import MultiHeadAttention
from litenn.modules.members import Member, walk
from litenn.modules.module import Module, state_of
from litenn.modules.norms import LayerNorm, RMSNorm, _ChannelNorm
from litenn.ops.state import Skipped, assign_all

# einops cannot be told later, as a program may import it at any time. It loads in a few milliseconds.
with contextlib.suppress(ImportError):
    from litenn.io import einops_backend  # noqa: F401

__all__ = ["load_torch_weights", "torch_weights"]

# For each kind of module: PyTorch's name for a tensor, and ours for those that it holds one after another.
_RENAMED: dict[tuple[type[Module], ...], dict[str, list[str]]] = {
    (LayerNorm, RMSNorm, _ChannelNorm): {"weight": ["gamma"], "bias": ["beta"]},
    (MultiHeadAttention,): {
        "in_proj_weight": ["query.weight", "key.weight", "value.weight"],
        "in_proj_bias": ["query.bias", "key.bias", "value.bias"],
        "out_proj.weight": ["out.weight"],
        "out_proj.bias": ["out.bias"],
    },
}


def torch_weights(model: Module) -> dict[str, NDArray[Any]]:
    """The model's state as NumPy arrays of its own types, under the names that PyTorch would give them."""
    return {
        name: np.concatenate([each.numpy() for each in parts]) if len(parts) > 1 else parts[0].numpy()
        for name, parts in _by_torch_name("torch_weights", model).items()
    }


def load_torch_weights(model: Module, mapping: Mapping[str, Any], strict: bool = True) -> Skipped:
    """Give `model` all weights of `mapping` or none: a PyTorch `state_dict()`, or its safetensors' arrays.

    Without `strict`, names that only one side has are passed over. It returns those, as `.missing` and
    `.unexpected`.
    """
    op = "load_torch_weights"
    wanted = _by_torch_name(op, model)
    if not isinstance(mapping, Mapping):
        raise TypeError(f"{op} takes a state_dict() or nn.load(path), not a {type(mapping).__name__}")
    given = {name: value for name, value in mapping.items() if not name.endswith("num_batches_tracked")}
    reached = {x for name in given for x in wanted.get(name, ())}  # a file holds a tied tensor only once
    tensors = {name: parts[0] for name, parts in wanted.items() if name in given or parts[0] not in reached}
    values = {name: _as_array(value) for name, value in given.items()}
    for name, parts in wanted.items():
        if len(parts) > 1 and name in values:
            whole, shape = values.pop(name), (sum(map(len, parts)), *parts[0].shape[1:])
            if np.shape(whole) != shape:
                raise ValueError(f"{op}: {name!r} has the shape {np.shape(whole)}, but must have {shape}")
            del tensors[name]
            for place, (x, value) in enumerate(zip(parts, np.split(np.asarray(whole), len(parts)))):
                tensors[f"{name}[{place}]"], values[f"{name}[{place}]"] = x, value
    return assign_all(op, tensors, values, strict)


def _by_torch_name(op: str, model: Module) -> dict[str, list[Tensor]]:
    if not isinstance(model, Module):
        raise TypeError(f"{op} takes a litenn Module first, not a {type(model).__name__}")
    renamed: dict[str, str] = {}
    for path, member, _ in (Member("", model), *walk(model)):
        prefix = path and f"{path}."
        for kinds, names in _RENAMED.items():
            if isinstance(member, kinds):
                renamed |= {prefix + own: prefix + theirs for theirs, ours in names.items() for own in ours}
    found: dict[str, list[Tensor]] = {}
    for name, x in state_of(model).items():
        found.setdefault(renamed.get(name, name), []).append(x)
    return found


def _as_array(value: Any) -> Any:
    """NumPy cannot read a PyTorch tensor that requires grad, lies on a GPU or holds bfloat16."""
    if not hasattr(value, "is_floating_point"):
        return value
    return (value.float() if value.is_floating_point() else value).numpy(force=True)
