"""What all optimizers share: the learning rate, clipping, decay, and their state."""

import math
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from litenn.backend.device import Device
from litenn.core.context import forbid_in_jit, no_grad, watches
from litenn.core.hooks import unwatched
from litenn.core.interrupts import indivisible, will_change
from litenn.core.operation import as_constants, named, on_host, operation
from litenn.core.reuse.descriptions import Description
from litenn.core.reuse.tapes import Unrepeatable
from litenn.core.tensor import Tensor, TensorLike, mark_as_state, tensor, wrap
from litenn.core.torch_names import OPTIMIZER, ExplainsKeywords, advise
from litenn.core.watch.places import SLOT, Place
from litenn.graph import FLOAT32, NARROW_TYPES
from litenn.ops.arguments import as_int, check_rate
from litenn.ops.elementwise.binary import where
from litenn.ops.elementwise.formula import as_float
from litenn.ops.elementwise.random import uniform
from litenn.ops.state import assign_all, training
from litenn.optim.gradients import Gradient, Gradients, clipped
from litenn.optim.groups import Groups, Trainables, parse
from litenn.optim.members import Feed, Numbers, along_members, as_numbers, check_count, member_count
from litenn.optim.options import LearningRate, Option, options_of
from litenn.optim.schedules import Schedule

Slots = dict[str, Tensor]
Factors = Mapping[str, Tensor]
Options = Mapping[str, Any]  # the values that hold in one group

_RULES = "litenn.optim.rules"  # a user's subclass may have attributes of any name
_OPTIONS_ELSEWHERE = (
    *("alpha", "amsgrad", "beta1", "beta2", "beta_1", "beta_2", "betas", "clip_norm", "dampening", "decay"),
    *("eps", "epsilon", "learning_rate", "max_norm", "momentum", "nesterov", "rho", "wd"),
)
_SKIPPED_IF_ZERO = ("lr_dropout", "clipnorm", "weight_decay")
_MASTER = "master"  # the slot of a 16-bit weight's float32 copy, in which small updates add up


class Optimizer(ExplainsKeywords, ABC):
    """A step is written with ops, and its state is tensors, so `jit` fuses and replays it like any other."""

    lr, lr_dropout = LearningRate(), Option(check_rate)
    lr_decay, clipnorm, weight_decay = Option(), Option(), Option()
    groups = Groups()
    _own_options: Sequence[dict[str, Any]] = ({},)  # of each group
    _lr: Numbers | Schedule
    _lr_decay: Numbers

    def __init__(
        self,
        tensors: Trainables,
        of_rule: Options,
        /,
        *,
        lr: Numbers | Schedule = 0.001,
        lr_decay: Numbers = 0.0,
        lr_dropout: Numbers = 0.0,
        clipnorm: Numbers = 0.0,
        weight_decay: Numbers = 0.0,
    ) -> None:
        for watch in watches():
            watch.made_inside.add(id(self))
        self._name = type(self).__name__
        group_of, own_options = parse(type(self), tensors)
        common = {"lr": lr, "lr_decay": lr_decay, "lr_dropout": lr_dropout, "weight_decay": weight_decay}
        values = {**common, "clipnorm": clipnorm, **of_rule}
        if len(own_options) > 1:
            self._own_options, self._group_of = own_options, list(group_of.values())
        else:
            values |= own_options[0]
        self._tensors = list(group_of)
        for name, option in options_of(type(self)).items():
            setattr(self, option.store, option.checked(self._name, values[name], self._tensors_under(name)))
        self._gradients = Gradients(self._tensors)
        self._iteration = 0
        self._dtypes = [each.dtype for each in self._tensors]
        self._slots: list[Slots] = [
            {_MASTER: as_float(each.detach())} if each.dtype in NARROW_TYPES else {} for each in self._tensors
        ]
        self._apply_options()

    @abstractmethod
    def _new_slots(self, weight: Tensor, options: Options) -> Slots:
        """The state that is kept for one tensor. `weight` is float32."""

    @abstractmethod
    def _factors(self, options: Options) -> dict[str, Numbers]:
        """The numbers that `_change` needs, worked out in double precision. Their names decide its ops."""

    @abstractmethod
    def _change(self, grad: Tensor, rate: Tensor, slots: Slots, factors: Factors) -> Tensor:
        """Update `slots`, and return what to add to their tensor."""

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            try:
                return object.__getattribute__(self, name)
            except AttributeError as error:
                advise(error, OPTIMIZER)
                raise

    def __setattr__(self, name: str, value: object) -> None:
        if name in _OPTIONS_ELSEWHERE and not hasattr(type(self), name) and type(self).__module__ == _RULES:
            options = ", ".join(options_of(type(self)))
            raise AttributeError(f"{self._name} has no option {name}. It has {options}")
        super().__setattr__(name, value)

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

    @indivisible
    @operation
    def step(self) -> None:
        """Update each tensor that has a gradient."""
        self._check_types()
        for watch in watches():
            for name in ("_gradients", "_factor_sizes"):
                watch.note(Place(self, SLOT, name), f"an option of {self._name}")
        if type(self).__module__ == _RULES and not self._is_made_inside_jit():  # so no code is the user's
            unwatched(self._update_all)
        else:
            self._update_all()

    def __reuse_key__(self, call: Description) -> None:
        """All that `step` reads, but for the numbers that the host passes anew each time."""
        if type(self._gradients) is not Gradients:
            raise Unrepeatable
        call.key += (weakref.ref(self), self._factor_sizes, *self._dtypes, *map(len, self._slots))
        slots = (slot for own in self._slots for slot in own.values())
        call.add_arguments((*self._tensors, *(each.grad for each in self._tensors), *slots))

    def _update_all(self) -> None:
        with no_grad():
            grads = self._gradients.collect()
            factors_on = self._factors_for_step()
            if "clipnorm" in self._numbers_by_group[0]:
                counts = [*map(member_count, self._tensors)]
                grads = clipped(grads, counts, lambda device: factors_on(device)[0]["clipnorm"])
            draws = any("lr_dropout" in numbers for numbers in self._numbers_by_group)
            with self._gradients.drawing() if draws else nullcontext():
                for weight, group, slots, grad in zip(self._tensors, self._group_of, self._slots, grads):
                    factors = {
                        name: along_members(x, weight) for name, x in factors_on(weight.device)[group].items()
                    }
                    rate = self._rate_for(weight, factors)
                    if grad is not None:
                        self._update(weight, slots, grad, rate, factors)

    def state(self) -> dict[str, Tensor]:
        """`iteration`, and the live state of each tensor by its position: `0.m`, `0.v`, `0.a`, `0.steps`.

        A 16-bit tensor also has its float32 copy there, as `0.master`.
        """
        slots = {f"{at}.{name}": slot for at, own in enumerate(self._slots) for name, slot in own.items()}
        return {"iteration": tensor(self.iteration), **slots}

    @indivisible
    @operation
    def load_state(self, mapping: Mapping[str, TensorLike]) -> None:
        """Take over all of `mapping`, an earlier `state()` or, if it does not fit, none of it."""
        state = self.state()
        assign_all(f"{self._name}.load_state", state, mapping)
        will_change(self, "_iteration")
        self.iteration = state["iteration"].item()

    def _settings(self) -> list[str]:
        """Its kind, its groups and the options that are numbers, in words."""
        words = [self._name, f"iteration={self.iteration}"]
        for index, options in enumerate(self._options()):
            place = f" in group {index}" if len(self._own_options) > 1 else ""
            words += [f"{name}={value}{place}" for name, value in options.items() if not callable(value)]
            words += [f"{self._group_of.count(index)} tensors{place}"] if place else []
        return words

    def _options(self) -> list[Options]:
        shared = {name: getattr(self, option.store) for name, option in options_of(type(self)).items()}
        return [shared | own for own in self._own_options]

    def _tensors_under(
        self, name: str, own: Options | None = None, groups: Sequence[Options] = ()
    ) -> Iterator[Tensor]:
        """Those for which an option holds: in the group whose options are `own`, or else the optimizer's.

        A checkpoint gives the options that the `groups` are about to get.
        """
        groups = groups or self._own_options
        for x, group in zip(self._tensors, self._group_of):
            if name not in groups[group] if own is None else groups[group] is own:
                yield x

    def _is_made_inside_jit(self) -> bool:
        return any(id(self) in watch.made_inside for watch in watches())

    def _apply_options(self) -> None:
        """Forget what followed from the old options, and add the state that the new ones need."""
        for name in ("_factor_sizes", "_numbers_by_group"):
            vars(self).pop(name, None)
        options = self._options()
        for weight, group, slots in zip(self._tensors, self._group_of, self._slots):
            if slots.keys() <= {_MASTER}:
                slots |= self._new_slots(slots.get(_MASTER, weight), options[group])
            for slot in slots.values():
                mark_as_state(slot)

    @cached_property
    def _group_of(self) -> list[int]:
        """The index of each tensor's group."""
        return [0] * len(self._tensors)

    @cached_property
    def _numbers_by_group(self) -> list[dict[str, Any]]:
        """Each group's factors in float32, but for its rate."""
        numbers = []
        for options in self._options():
            in_use = {name: options[name] for name in _SKIPPED_IF_ZERO if np.any(options[name])}
            with np.errstate(over="ignore"):
                numbers.append({name: np.float32(x) for name, x in (in_use | self._factors(options)).items()})
        return numbers

    @cached_property
    def _members_by_group(self) -> list[int]:
        """If all of a group's tensors have so many members, its rate is passed as an array. Otherwise 0."""
        counts: list[set[int]] = [set() for _ in self._own_options]
        for x, group in zip(self._tensors, self._group_of):
            counts[group].add(member_count(x))
        return [each.pop() if len(each) == 1 else 0 for each in counts]

    @cached_property
    def _factor_sizes(self) -> tuple[tuple[tuple[str, int], ...], ...]:
        """Each group's factors by name, with an array's length or else 0. These decide a step's ops."""
        return tuple(
            (("rate", members), *((name, x.size * x.ndim) for name, x in numbers.items()))
            for members, numbers in zip(self._members_by_group, self._numbers_by_group)
        )

    def _factors_for_step(self) -> Callable[[Device], list[Factors]]:
        groups, proxy = self._factor_sizes, weakref.proxy(self)  # a recording must not keep it alive
        sizes = [size for group in groups for _, size in group]
        dtypes = [FLOAT32] * sizes.count(0)
        feed = Feed(sizes, {x.device for x in self._tensors}) if any(sizes) else None
        if self._is_made_inside_jit():  # each call makes a new one, so this step is the same in all
            numbers_on = as_constants(self._advance(feed), dtypes)
        else:
            numbers_on = on_host(lambda: proxy._advance(feed), dtypes)

        @cache
        def factors_on(device: Device) -> list[Factors]:
            numbers, arrays = iter(numbers_on(device)), iter(feed.nodes_on(device) if feed else ())
            return [
                {name: named(wrap(next(arrays if size else numbers)), name) for name, size in x}
                for x in groups
            ]

        return factors_on

    def _advance(self, feed: Feed | None) -> list[Any]:
        """Count a step, and return each group's rate and other factors. Arrays go into the `feed`."""
        step = self._iteration
        shared = self._scheduled(self._lr, step, None)
        factors: list[Any] = []
        for own, numbers in zip(self._own_options, self._numbers_by_group):
            rate = self._scheduled(own["lr"], step, own) if "lr" in own else shared
            # With no decay the rate stays the same object, which a replay need not pass again.
            decay = own.get("lr_decay", self._lr_decay)
            factors += (
                rate / (1 + decay * step) if type(decay) is np.ndarray or decay else rate,
                *numbers.values(),
            )
        factors = feed.put(factors) if feed else factors
        will_change(self, "_iteration")
        self.__dict__["_iteration"] = step + 1
        training.steps += 1
        return factors

    def _scheduled(self, lr: Numbers | Schedule, step: int, own: Options | None) -> Numbers:
        rate: Any = lr(step) if callable(lr) else lr
        if type(rate) is not float and np.ndim(rate):
            rate = as_numbers(self._name, "a schedule's result", rate)
            check_count(self._name, "a schedule's result", rate, self._tensors_under("lr", own))
            is_finite = np.isfinite(rate).all()
        else:
            is_finite = math.isfinite(rate := float(rate))
        if not is_finite:
            raise ValueError(f"{self._name}: the schedule gave the learning rate {rate} for step {step}")
        return rate  # type: ignore[no-any-return]

    def _rate_for(self, weight: Tensor, factors: Factors) -> Tensor:
        """Drawn for skipped tensors too, so that later draws are the same on any number of ranks."""
        if "lr_dropout" not in factors:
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
        decayed = exact * (1 - rate * factors["weight_decay"]) if "weight_decay" in factors else exact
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
