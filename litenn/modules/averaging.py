"""A running average of a model's weights."""

import copy
from collections.abc import Sequence
from typing import Any

from litenn.core.context import forbid_in_jit, no_grad
from litenn.core.interrupts import indivisible
from litenn.core.operation import named, operation
from litenn.core.tensor import Tensor, tensor
from litenn.core.widening import takes_16_bits
from litenn.graph import FLOAT32, FLOAT_TYPES, NARROW_TYPES
from litenn.modules.likeness import check_copy_stands_alone
from litenn.modules.module import Module, state_of
from litenn.ops.arguments import as_number
from litenn.ops.elementwise.binary import where
from litenn.ops.elementwise.formula import as_float
from litenn.ops.elementwise.unary import isfinite
from litenn.ops.state import unrounded


class Average(Module):
    """Runs a frozen copy of `model`, its attribute `model`, which `update` moves towards the original.

    Each update keeps `decay` of the copy. That is an attribute too, which may change between jitted steps.

    >>> layer = nn.Dense(1, 1)
    >>> average = nn.Average(layer, decay=0.75)
    >>> _ = layer.bias.assign(8)
    >>> average.update()
    >>> average(nn.zeros(1))
    tensor([2.], dtype=float32)
    """

    def __init__(self, model: Module, decay: float = 0.999) -> None:
        forbid_in_jit("make an Average", "Make it before the call")
        if not isinstance(model, Module):
            raise TypeError(f"Average takes a Module, not {type(model).__name__}")
        check_copy_stands_alone("Average", model)
        self._original = _Outsider(model)
        self._share = Tensor(())  # 1 - decay. As a tensor, it can change with no new recording
        self.decay = decay
        self.model = copy.deepcopy(model)
        self.model.set_trainable(False)
        self._training = model.is_training()
        # Small updates of a 16-bit tensor add up in a float32 copy.
        narrow = {x: name for name, x in state_of(self.model).items() if x.dtype in NARROW_TYPES}
        self.master = {name: as_float(x) for x, name in narrow.items()}

    @property
    def decay(self) -> float:
        return self._decay

    @decay.setter
    def decay(self, value: float) -> None:
        if not 0 <= (decay := as_number("Average", "decay", value)) <= 1:
            raise ValueError(f"Average: decay must lie in [0, 1], not {value}")
        self._decay = decay
        self._share.assign(tensor(1 - decay))

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.model(*args, **kwargs)

    def update(self) -> None:
        """Move the copy's weights and float buffers towards the original's. Other buffers are copied."""
        own, original = state_of(self.model), state_of(self._original.model)
        names = {x: name for name, x in own.items()}.values()  # a tied weight moves once
        masters = [self.master.get(name, own[name]) for name in names]
        for name, master in zip(names, masters):
            if name not in original or original[name].shape != own[name].shape:
                raise ValueError(f"Average: the model no longer has a {name} of shape {own[name].shape}")
            if own[name].dtype in NARROW_TYPES and master.dtype != FLOAT32:
                raise ValueError(
                    f"Average: {name} has become {own[name].dtype}, and would lose small updates. Convert "
                    "the model first, and then make the Average"
                )
        with no_grad():
            average([own[name] for name in names], masters, [original[name] for name in names], self._share)


class _Outsider:
    """Refers to a model without making it a member."""

    def __init__(self, model: Module) -> None:
        self.model = model


@indivisible
@operation
@takes_16_bits
def average(
    copies: Sequence[Tensor], masters: Sequence[Tensor], originals: Sequence[Tensor], share: Tensor
) -> None:
    """Move each copy by `share` of the way to its original."""
    for x, master, original in zip(copies, masters, originals):
        if x.dtype not in FLOAT_TYPES:
            x.assign(original)
            continue
        old = x if master is x else unrounded(x, master)
        target, part = as_float(original).to(x.device), share.to(x.device)
        # A move all the way must arrive exactly, and an infinity, as in a mask, must not become NaN.
        new = where((part < 1) & isfinite(x), old + part * named(target - old, "gap"), target)
        x.assign(new if master is x else master.assign(new))
