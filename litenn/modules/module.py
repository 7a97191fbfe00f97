"""The base class of layers and nets."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from litenn.core.arrays import as_dtype
from litenn.core.context import forbid_in_jit
from litenn.core.operation import interpretable
from litenn.core.reuse.descriptions import Description
from litenn.core.sites import users_frame
from litenn.core.tensor import Tensor, TensorLike, mark_as_state
from litenn.core.torch_names import ExplainsKeywords
from litenn.core.watch.places import namespace
from litenn.core.watch.watched import Watched
from litenn.graph import FLOAT_TYPES
from litenn.modules.members import (
    hidden_layers,
    hidden_weights,
    is_weight,
    members,
    members_in,
    modules_in,
    named_tensors,
    walk,
)
from litenn.modules.paths import add_layer_path
from litenn.ops.state import LiveState, Skipped, assign_all, convert_all

AnyModule = TypeVar("AnyModule", bound="Module")


class Module(ExplainsKeywords, Watched):
    """Subclass it, keep tensors and modules in attributes, and write `forward`.

    They may also lie in lists, tuples and dicts there. Names that start with `_` are left out, so
    they may hold no trainable weights.
    """

    _training: bool
    _frozen: tuple[Tensor, ...] = ()  # the weights that `set_trainable(True)` will thaw
    _float32_buffers: tuple[str, ...] = ()  # running means, whose small updates 16 bits would lose

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        module = super().__new__(cls, **kwargs)
        namespace(module)["_training"] = True
        return module

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} has no forward method")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        try:
            return self.forward(*args, **kwargs)
        except Exception as error:
            add_layer_path(error)
            raise

    def modules(self) -> dict[str, Module]:
        """This module under "", and every one inside it by its dotted path. A shared one has several.

        >>> list(nn.Sequential(nn.Dense(4, 2), nn.relu, nn.Sequential(nn.Dropout(0.1))).modules())
        ['', '0', '2', '2.0']
        """
        return {"": self} | {path: x for path, x, _ in walk(self) if path and not isinstance(x, Tensor)}

    def state(self) -> dict[str, Tensor]:
        """Every weight and buffer by its dotted name. They are live; a tied one has several names."""
        for attribute in hidden_weights(self):
            raise ValueError(
                f"the weights in {attribute} would be neither trained nor saved. Keep them under a name "
                "without a leading _, directly or in a list, tuple or dict. If this is meant, freeze them"
            )
        return LiveState(state_of(self))

    def trainables(self) -> list[Tensor]:
        """The leaves that require grad, each once, in the order of their definition."""
        return _weights(self.state())

    def load_state(self, mapping: Mapping[str, TensorLike], strict: bool = True) -> Skipped:
        """Assign all values of `mapping` or none. Without `strict`, names on only one side are passed over.

        It returns those, as `.missing` and `.unexpected`.
        """
        return assign_all(f"{type(self).__name__}.load_state", state_of(self), mapping, strict)

    def astype(self: AnyModule, dtype: DTypeLike) -> AnyModule:
        """Convert its weights, their gradients and its float buffers to `dtype` in place, and return it.

        Batch norm's running statistics stay float32. Make the optimizer afterwards.

        >>> nn.Dense(4, 2).astype("bfloat16").weight.dtype.name
        'bfloat16'
        """
        forbid_in_jit("convert a model", "Do it before the call")
        target = as_dtype(dtype)
        if target not in FLOAT_TYPES:
            raise TypeError(f"{type(self).__name__}.astype takes float32, float16 or bfloat16, not {dtype!r}")
        kept = {getattr(each, name) for each in modules_in(self) for name in each._float32_buffers}
        tensors = dict.fromkeys(x for x, _ in named_tensors(self).values() if x not in kept)
        convert_all([x for x in tensors if x.dtype in FLOAT_TYPES and x.dtype != target], target)
        return self

    def __reuse_key__(self, call: Description) -> None:
        """A layer of litenn's own, whose `forward` is an op, reads nothing but its attributes."""
        call.key += vars(self)
        call.add_arguments(vars(self).values())

    @interpretable
    def is_training(self) -> bool:
        """Whether dropout and batch norm act as in training. A new module's do."""
        return self._training

    def set_training(self, flag: bool) -> None:
        """Switch this module and all inside it to training if `flag` is true, and otherwise to inference."""
        for module in (*modules_in(self), *hidden_layers(self)):
            Watched.__setattr__(module, "_training", bool(flag))

    def set_trainable(self, flag: bool) -> None:
        """Freeze all weights or, if `flag` is true, thaw the frozen ones. Running statistics never train."""
        for module in modules_in(self):
            own = [each.value for each in members(module) if isinstance(each.value, Tensor)]
            module._frozen = tuple(x for x in own if is_weight(x) or any(x is y for y in module._frozen))
        for module in modules_in(self):
            for tensor in module._frozen:
                tensor.requires_grad = flag

    def __repr__(self) -> str:
        trainable, frozen = _counts(self)
        title = f"{type(self).__name__}: {trainable:,} trainable parameters" + f", {frozen:,} frozen" * (
            frozen > 0
        )
        return "\n".join((title, *_outline(self, (self,))))

    def __setattr__(self, name: str, value: Any) -> None:
        _check_assignment(self, name, value)
        super().__setattr__(name, value)
        if not name.startswith("_"):
            for member in members_in(name, value):
                if isinstance(member.value, Tensor):
                    mark_as_state(member.value, member.name)


def state_of(module: Module) -> dict[str, Tensor]:
    """Its `state()`, whatever weights that leaves out."""
    found = {name: x for name, (x, _) in named_tensors(module).items()}
    for name, tensor in found.items():
        mark_as_state(tensor, name)
    return found


def _check_assignment(module: Module, name: str, value: object) -> None:
    old, title = namespace(module).get(name), f"{type(module).__name__}.{name}"
    is_untrained = isinstance(value, np.ndarray) or (isinstance(value, Tensor) and not value.requires_grad)
    if is_untrained and is_weight(old) and not _is_being_built(module):
        raise TypeError(
            f"{title} is a trainable weight, and this replacement would not be trained. To change its "
            f"values, write .{name}.assign(values). To replace it, freeze it first"
        )
    is_new_mode = name == "training" and isinstance(value, bool) and not hasattr(module, name)
    if is_new_mode and not _is_being_built(module):
        raise AttributeError(
            f"setting {title} would switch neither dropout nor batch norm. Call set_training({value})"
        )


def _is_being_built(module: Module) -> bool:
    frame, _ = users_frame()
    return frame.f_code.co_name == "__init__" and frame.f_locals.get("self") is module


def _weights(state: Mapping[str, Tensor]) -> list[Tensor]:
    return [x for x in dict.fromkeys(state.values()) if is_weight(x)]


def _counts(module: Module) -> tuple[int, int]:
    """The elements of its trainable weights, and of its frozen ones."""
    frozen = {x for each in modules_in(module) for x in each._frozen if not x.requires_grad}
    state = state_of(module)
    return sum(x.size for x in _weights(state)), sum(x.size for x in frozen & {*state.values()})


def _outline(module: Module, parents: tuple[Module, ...]) -> Iterator[str]:
    indent = "  " * len(parents)
    for name, member, _ in members(module):
        if isinstance(member, Tensor):
            yield f"{indent}{name}: {member.shape}{'' if is_weight(member) else ', not trained'}"
        elif not name:  # the module inside a transform
            yield from _outline(member, parents)
        elif not any(member is parent for parent in parents):
            trainable, frozen = _counts(member)
            count = f", {trainable + frozen:,} parameters" * (trainable + frozen > 0)
            note = (f", of which {frozen:,} frozen" if trainable else ", frozen") * (frozen > 0)
            yield f"{indent}{name}: {type(member).__name__}{count}{note}"
            yield from _outline(member, (*parents, member))
