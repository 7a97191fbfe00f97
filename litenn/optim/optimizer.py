"""What all optimizers share: the learning rate, clipping, decay, and their state."""

import math
import numbers
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple

from litenn.compiler.dtypes import FLOAT32
from litenn.core.context import context, forbid_in_jit, no_grad
from litenn.core.interrupts import will_change
from litenn.core.operation import on_host, operation
from litenn.core.tensor import Tensor, TensorLike, cell_of, mark_as_state, tensor, wrap
from litenn.ops.arguments import as_int, check_rate
from litenn.ops.functions import sqrt, square
from litenn.ops.operators import where
from litenn.ops.random import uniform
from litenn.ops.state import assign_all
from litenn.optim.schedules import Schedule

Slots = dict[str, Tensor]


class Gradient(NamedTuple):
    value: Tensor
    exists: Tensor | None = None  # for when only a replay can tell. If False, the tensor is skipped


class Gradients:
    """Where an optimizer gets its gradients. `nn.distributed` puts in one that averages over processes."""

    def __init__(self, tensors: Sequence[Tensor]) -> None:
        self.tensors = tensors

    def collect(self) -> list[Gradient | None]:
        return [None if each.grad is None else Gradient(each.grad) for each in self.tensors]

    def drawing(self) -> AbstractContextManager[None]:
        """Surrounds a step's own random draws."""
        return nullcontext()


class Optimizer(ABC):
    """A step is written with ops, and its state is tensors, so `jit` fuses and replays it like any other."""

    def __init__(
        self,
        tensors: Iterable[Tensor],
        *,
        lr: float | Schedule = 0.001,
        lr_decay: float = 0.0,
        lr_dropout: float = 0.0,
        clipnorm: float = 0.0,
        weight_decay: float = 0.0,
    ) -> None:
        self._name = type(self).__name__
        self._tensors = self._checked_tensors(tensors)
        self._gradients = Gradients(self._tensors)
        self._lr = self._checked_lr(lr)
        self._check_not_negative(lr_decay=lr_decay, clipnorm=clipnorm, weight_decay=weight_decay)
        check_rate(self._name, "lr_dropout", lr_dropout)
        self._lr_decay, self._lr_dropout = lr_decay, lr_dropout
        self._clipnorm, self._weight_decay = clipnorm, weight_decay
        self._iteration = 0
        self._slots = [self._new_slots(each) for each in self._tensors]
        for slots in self._slots:
            for slot in slots.values():
                mark_as_state(slot)

    @abstractmethod
    def _new_slots(self, weight: Tensor) -> Slots:
        """The state that is kept for one tensor."""

    @abstractmethod
    def _change(self, grad: Tensor, rate: Tensor, slots: Slots) -> Tensor:
        """Update `slots`, and return what to add to their tensor."""

    @property
    def lr(self) -> float | Schedule:
        """The learning rate: a number, or a function of the number of steps taken."""
        forbid_in_jit("read opt.lr", "Read it outside")
        return self._lr

    @lr.setter
    def lr(self, value: float | Schedule) -> None:
        forbid_in_jit("set opt.lr", "Set it outside, or give the optimizer a schedule")
        self._lr = self._checked_lr(value)

    @property
    def iteration(self) -> int:
        """How many steps have been taken."""
        forbid_in_jit("read opt.iteration", "Read it outside")
        return self._iteration

    @iteration.setter
    def iteration(self, value: int) -> None:
        forbid_in_jit("set opt.iteration", "Set it outside")
        self._iteration = as_int(self._name, "iteration", value, least=0)

    def zero_grad(self) -> None:
        """Set each tensor's `.grad` to None."""
        for each in self._tensors:
            each.grad = None

    @operation
    def step(self) -> None:
        """Update each tensor that has a gradient."""
        gradients = self._gradients
        if context.recording is not None:
            context.recording.guards.append(lambda: self._gradients is gradients)
        with no_grad():
            grads = self._clipped(gradients.collect())
            rate_on = on_host(self._advance, [FLOAT32])
            with gradients.drawing() if self._lr_dropout else nullcontext():
                for weight, slots, grad in zip(self._tensors, self._slots, grads):
                    rate = self._dropped(wrap(rate_on(weight.device)[0]), weight)
                    if grad is not None:
                        self._update(weight, slots, grad, rate)

    def state(self) -> dict[str, Tensor]:
        """`iteration`, and the live state of each tensor by its position: `0.m`, `0.v`, `0.a`, `0.steps`."""
        slots = {f"{at}.{name}": slot for at, own in enumerate(self._slots) for name, slot in own.items()}
        return {"iteration": tensor(self.iteration), **slots}

    @operation
    def load_state(self, mapping: Mapping[str, TensorLike]) -> None:
        """Take over all of an earlier `state()` or, if it does not fit, none of it."""
        state = self.state()
        assign_all(f"{self._name}.load_state", state, mapping)
        will_change(self, "_iteration")
        self.iteration = state["iteration"].item()

    def _settings(self) -> list[str]:
        """Its kind and the options that are numbers, in words."""
        options = {name: each for name, each in vars(self).items() if isinstance(each, numbers.Real)}
        return [self._name, *(f"{name.lstrip('_')}={each}" for name, each in options.items())]

    def _dropped(self, rate: Tensor, weight: Tensor) -> Tensor:
        """Drawn for skipped tensors too, so that later draws are the same on any number of ranks."""
        if not self._lr_dropout:
            return rate
        return where(uniform(weight.shape, weight.device) < self._lr_dropout, 0.0, rate)

    def _update(self, weight: Tensor, slots: Slots, grad: Gradient, rate: Tensor) -> None:
        before = [] if grad.exists is None else [(x, x.detach()) for x in (weight, *slots.values())]
        decayed = weight * (1 - rate * self._weight_decay) if self._weight_decay else weight
        weight.assign(decayed + self._change(grad.value, rate, slots))
        if grad.exists is not None:
            for x, old in before:
                x.assign(where(grad.exists, x, old))

    def _clipped(self, grads: list[Gradient | None]) -> list[Gradient | None]:
        squares = [square(grad.value).sum() for grad in grads if grad is not None and self._clipnorm]
        if not squares:
            return grads
        norm = sqrt(sum((each.to(squares[0].device) for each in squares[1:]), squares[0]))
        scale = where(norm > self._clipnorm, self._clipnorm / norm, 1.0)
        return [grad and grad._replace(value=grad.value * scale.to(grad.value.device)) for grad in grads]

    def _advance(self) -> tuple[float]:
        """Count a step, and return its rate."""
        step = self._iteration
        rate = float(self._lr(step) if callable(self._lr) else self._lr)
        if not math.isfinite(rate):
            raise ValueError(f"{self._name}: the schedule gave the learning rate {rate} for step {step}")
        will_change(self, "_iteration")
        self._iteration += 1
        return (rate / (1 + self._lr_decay * step),)

    def _checked_tensors(self, tensors: Iterable[Tensor]) -> list[Tensor]:
        found = list(tensors) if isinstance(tensors, Iterable) and not isinstance(tensors, Tensor) else None
        if found is None or not all(isinstance(each, Tensor) for each in found):
            raise TypeError(f"{self._name} takes a list of tensors, such as model.trainables()")
        if not found:
            raise ValueError(f"{self._name} got no tensors to train")
        for position, each in enumerate(found):
            if cell_of(each).origin is not None or each.dtype != FLOAT32:
                raise ValueError(
                    f"{self._name}: tensor {position} is not a float32 leaf, so it cannot be trained"
                )
        return list(dict.fromkeys(found))

    def _checked_lr(self, lr: float | Schedule) -> float | Schedule:
        if not callable(lr):
            self._check_not_negative(lr=lr)
        return lr

    def _check_not_negative(self, **options: float) -> None:
        for name, value in options.items():
            if not isinstance(value, numbers.Real):
                raise TypeError(f"{self._name}: {name} must be a number, not {value!r}")
            if not value >= 0:
                raise ValueError(f"{self._name}: {name} must be at least 0, not {value}")
