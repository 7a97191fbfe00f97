"""What all optimizers share: the learning rate, clipping, decay, and their state."""

import math
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cache, cached_property, reduce
from typing import NamedTuple

import numpy as np

from litenn.backend.device import Device
from litenn.compiler.graph import FLOAT32, FLOAT_TYPES, NARROW_TYPES
from litenn.core.context import context, forbid_in_jit, no_grad
from litenn.core.interrupts import will_change
from litenn.core.jit.places import SLOT, Place
from litenn.core.operation import as_constants, named, on_host, operation
from litenn.core.pitfalls import warn_of_pitfall
from litenn.core.tensor import Tensor, TensorLike, cell_of, mark_as_state, tensor, wrap
from litenn.ops.arguments import as_int, check_rate
from litenn.ops.elementwise.binary import add, where
from litenn.ops.elementwise.formula import as_float
from litenn.ops.elementwise.random import uniform
from litenn.ops.elementwise.unary import sqrt, square
from litenn.ops.state import assign_all
from litenn.optim.options import Option, check_not_negative
from litenn.optim.schedules import Schedule

Slots = dict[str, Tensor]
Factors = Mapping[str, Tensor]

_RULES = "litenn.optim.rules"  # a user's subclass may have attributes of any name
_OPTIONS_ELSEWHERE = (
    "alpha",
    "beta1",
    "beta2",
    "beta_1",
    "beta_2",
    "betas",
    "eps",
    "learning_rate",
    "momentum",
    "rho",
)
_MASTER = "master"  # the slot of a 16-bit weight's float32 copy, in which small updates add up
_SHRINK = 2.0**-80  # no sum of squares overflows after this
_NEGLIGIBLE = 2.0**20  # beside a norm that overflows; shrunken, its square would be subnormal, which is slow


class Gradient(NamedTuple):
    value: Tensor  # float32
    exists: Tensor | None = None  # for when only a replay can tell. If False, the tensor is skipped


class Gradients:
    """Where an optimizer gets its gradients. `nn.distributed` puts in one that averages over processes."""

    def __init__(self, tensors: Sequence[Tensor]) -> None:
        self.tensors = tensors

    def collect(self) -> list[Gradient | None]:
        return [None if each.grad is None else Gradient(as_float(each.grad)) for each in self.tensors]

    def drawing(self) -> AbstractContextManager[None]:
        """Surrounds a step's own random draws."""
        return nullcontext()


class Optimizer(ABC):
    """A step is written with ops, and its state is tensors, so `jit` fuses and replays it like any other."""

    lr_decay, clipnorm, weight_decay = Option(), Option(), Option()
    lr_dropout = Option(check_rate)
    _lr_decay: float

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
        if context.recording is not None:
            context.recording.watch.made_inside.add(id(self))
            context.recording.optimizers_made.append(weakref.ref(self))
        self._name = type(self).__name__
        self._tensors = self._checked_tensors(tensors)
        self._gradients = Gradients(self._tensors)
        self._lr = self._checked_lr(lr)
        self._iteration = 0
        self._dtypes = [each.dtype for each in self._tensors]
        self._slots: list[Slots] = [
            {_MASTER: as_float(each.detach())} if each.dtype in NARROW_TYPES else {} for each in self._tensors
        ]
        self.lr_decay, self.lr_dropout = lr_decay, lr_dropout
        self.clipnorm, self.weight_decay = clipnorm, weight_decay

    @abstractmethod
    def _new_slots(self, weight: Tensor) -> Slots:
        """The state that is kept for one tensor. `weight` is float32."""

    @abstractmethod
    def _factors(self) -> dict[str, float]:
        """The numbers that `_change` needs. They are worked out on the host, in double precision."""

    @abstractmethod
    def _change(self, grad: Tensor, rate: Tensor, slots: Slots, factors: Factors) -> Tensor:
        """Update `slots`, and return what to add to their tensor."""

    def __setattr__(self, name: str, value: object) -> None:
        if name in _OPTIONS_ELSEWHERE and not hasattr(type(self), name) and type(self).__module__ == _RULES:
            options = ", ".join(["lr", *self._option_names()])
            warn_of_pitfall(f"{self._name} has no option {name}, so this changes nothing. It has {options}")
        super().__setattr__(name, value)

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
        self._check_types()
        if context.recording is not None:
            for name in ("_gradients", "_in_use"):
                context.recording.watch.note(Place(self, SLOT, name), f"an option of {self._name}")
        with no_grad():
            grads = self._gradients.collect()
            factors_on = self._factors_for_step()
            if "clipnorm" in self._in_use:
                grads = _clipped(grads, lambda device: factors_on(device)["clipnorm"])
            with self._gradients.drawing() if "lr_dropout" in self._in_use else nullcontext():
                for weight, slots, grad in zip(self._tensors, self._slots, grads):
                    factors = factors_on(weight.device)
                    rate = self._rate_for(weight, factors)
                    if grad is not None:
                        self._update(weight, slots, grad, rate, factors)

    def state(self) -> dict[str, Tensor]:
        """`iteration`, and the live state of each tensor by its position: `0.m`, `0.v`, `0.a`, `0.steps`.

        A 16-bit tensor also has its float32 copy there, as `0.master`.
        """
        return self._state_without(set())

    @operation
    def load_state(self, mapping: Mapping[str, TensorLike]) -> None:
        """Take over all of `mapping`, an earlier `state()` or, if it does not fit, none of it."""
        state = self.state()
        assign_all(f"{self._name}.load_state", state, mapping)
        will_change(self, "_iteration")
        self.iteration = state["iteration"].item()

    def _state_without(self, weights: set[Tensor]) -> dict[str, Tensor]:
        kept = [own for weight, own in zip(self._tensors, self._slots) if weight not in weights]
        slots = {f"{at}.{name}": slot for at, own in enumerate(kept) for name, slot in own.items()}
        return {"iteration": tensor(self.iteration), **slots}

    def _settings(self) -> list[str]:
        """Its kind and the options that are numbers, in words."""
        options = {name: getattr(self, name) for name in ("lr", "iteration", *self._option_names())}
        return [self._name, *(f"{name}={value}" for name, value in options.items() if not callable(value))]

    def _option_names(self) -> list[str]:
        return [name for name in dir(type(self)) if isinstance(getattr(type(self), name), Option)]

    def _is_made_inside_jit(self) -> bool:
        return context.recording is not None and id(self) in context.recording.watch.made_inside

    def _apply_options(self) -> None:
        """Forget what followed from the old options, and add the state that the new ones need."""
        for name in ("_in_use", "_numbers"):
            vars(self).pop(name, None)
        for weight, slots in zip(self._tensors, self._slots):
            if slots.keys() <= {_MASTER}:
                slots |= self._new_slots(slots.get(_MASTER, weight))
                for slot in slots.values():
                    mark_as_state(slot)

    @cached_property
    def _in_use(self) -> frozenset[str]:
        """The options that are not 0. These decide a step's ops."""
        return frozenset(name for name in self._option_names() if getattr(self, f"_{name}"))

    @cached_property
    def _numbers(self) -> dict[str, np.float32]:
        common = {name: getattr(self, f"_{name}") for name in ("lr_dropout", "clipnorm", "weight_decay")}
        in_use = {name: value for name, value in common.items() if value}
        with np.errstate(over="ignore"):
            return {name: np.float32(value) for name, value in (in_use | self._factors()).items()}

    def _factors_for_step(self) -> Callable[[Device], Factors]:
        names, proxy = ["rate", *self._numbers], weakref.proxy(self)  # a recording must not keep it alive
        dtypes = [FLOAT32] * len(names)
        if self._is_made_inside_jit():  # each call makes a new one, so this step is the same in all
            nodes_on = as_constants(self._advance(), dtypes)
        else:
            nodes_on = on_host(lambda: proxy._advance(), dtypes)
        return cache(lambda device: {name: named(wrap(x), name) for name, x in zip(names, nodes_on(device))})

    def _advance(self) -> tuple[float | np.float32, ...]:
        """Count a step, and return its rate, followed by the other factors."""
        step, lr = self._iteration, self._lr
        rate = float(lr(step) if callable(lr) else lr)
        if not math.isfinite(rate):
            raise ValueError(f"{self._name}: the schedule gave the learning rate {rate} for step {step}")
        will_change(self, "_iteration")
        self.__dict__["_iteration"] = step + 1
        if self._lr_decay:  # otherwise the rate stays the same object, which a replay need not pass again
            rate /= 1 + self._lr_decay * step
        return rate, *self._numbers.values()

    def _rate_for(self, weight: Tensor, factors: Factors) -> Tensor:
        """Drawn for skipped tensors too, so that later draws are the same on any number of ranks."""
        if "lr_dropout" not in self._in_use:
            return factors["rate"]
        return where(uniform(weight.shape, weight.device) < factors["lr_dropout"], 0.0, factors["rate"])

    def _update(self, weight: Tensor, slots: Slots, grad: Gradient, rate: Tensor, factors: Factors) -> None:
        role = weight._cell.role or "weight"
        for suffix, x in {"": weight, "grad": grad.value, **slots}.items():
            named(x, f"{role}_{suffix}".rstrip("_"))
        before = [] if grad.exists is None else [(x, x.detach()) for x in (weight, *slots.values())]
        master, exact = slots.get(_MASTER), weight
        if master is not None:  # a weight that is no longer its rounding has been assigned, and counts
            exact = where(master.astype(weight.dtype) == weight, master, weight)
        decayed = exact * (1 - rate * factors["weight_decay"]) if "weight_decay" in self._in_use else exact
        updated = decayed + self._change(grad.value, rate, slots, factors)
        weight.assign(updated if master is None else master.assign(updated))
        if grad.exists is not None:
            for x, old in before:
                x.assign(where(grad.exists, x, old))

    def _check_types(self) -> None:
        for position, (each, dtype) in enumerate(zip(self._tensors, self._dtypes)):
            if each.dtype != dtype:
                raise ValueError(
                    f"{self._name}: tensor {position} was {dtype} when this optimizer was made, and is "
                    f"{each.dtype} now. Make the optimizer after astype"
                )

    def _checked_tensors(self, tensors: Iterable[Tensor]) -> list[Tensor]:
        found = list(tensors) if isinstance(tensors, Iterable) and not isinstance(tensors, Tensor) else None
        if found is None or not all(isinstance(each, Tensor) for each in found):
            raise TypeError(f"{self._name} takes a list of tensors, such as model.trainables()")
        if not found:
            raise ValueError(f"{self._name} got no tensors to train")
        for position, each in enumerate(found):
            if cell_of(each).origin is not None or each.dtype not in FLOAT_TYPES:
                raise ValueError(
                    f"{self._name}: tensor {position} is not a float leaf, so it cannot be trained"
                )
        return list(dict.fromkeys(found))

    def _checked_lr(self, lr: float | Schedule) -> float | Schedule:
        if not callable(lr):
            check_not_negative(self._name, "lr", lr)
        return lr


def _clipped(grads: list[Gradient | None], limit_on: Callable[[Device], Tensor]) -> list[Gradient | None]:
    """The squares of huge gradients overflow. So the same pass also adds up those of shrunken ones."""
    values = [grad.value for grad in grads if grad is not None]
    if not values:
        return grads
    device = values[0].device

    def norm(parts: Iterable[Tensor]) -> Tensor:
        return sqrt(reduce(add, (square(part).sum().to(device) for part in parts)))

    plain = norm(values)
    shrunken = norm(where(abs(x) > _NEGLIGIBLE, x, 0.0) * _SHRINK for x in values)
    shrink, size = (where(plain == math.inf, *pair) for pair in ((_SHRINK, 1.0), (shrunken, plain)))
    is_over = size > limit_on(device) * shrink
    first, second = where(is_over, shrink, 1.0), where(is_over, limit_on(device) / size, 1.0)
    return [
        grad and grad._replace(value=grad.value * first.to(grad.value.device) * second.to(grad.value.device))
        for grad in grads
    ]
