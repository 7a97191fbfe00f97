"""What lies behind every optimizer: its options and state, the learning rate, clipping and decay."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from functools import partial
from types import MappingProxyType
from typing import Any

import numpy as np

from litenn.backend.device import Device
from litenn.core.context import forbid_in_jit, no_grad, watches
from litenn.core.operation import named
from litenn.core.tensor import Tensor, mark_as_state, wrap
from litenn.graph import FLOAT32, NARROW_TYPES
from litenn.ops.elementwise.binary import where
from litenn.ops.elementwise.formula import as_float
from litenn.ops.elementwise.random import uniform
from litenn.ops.state import unrounded
from litenn.optim import calls
from litenn.optim.calls import MASTER, OptionsView, StandIn, State
from litenn.optim.formulas import as_role, option
from litenn.optim.gradients import Gradient, Gradients, clipped
from litenn.optim.members import Member, along_members, for_each_member, member_count
from litenn.optim.options import COMMON, Options, holds_code
from litenn.optim.passing import FixedNumbers, PassedNumbers, guard
from litenn.optim.rates import rates_of_step

# The engine whose subclass's code is running. Other threads and the handlers of signals do not see it.
_views: ContextVar[Mapping[Engine, OptionsView]] = ContextVar("views", default=MappingProxyType({}))


class Engine:
    """It is apart from its optimizer, so that a subclass of that may have attributes of any name.

    Methods that call the subclass's code take the `optimizer`, as a cycle of references would hold memory.
    """

    def __init__(self, optimizer: object, options: Options) -> None:
        for watch in watches():
            watch.made_inside |= {id(optimizer), id(self)}
        self.name, self.options = options.owner, options
        self.tensors = [x for group in options.tensors for x in group]
        self.group_of = [index for index, group in enumerate(options.tensors) for _ in group]
        self.dtypes = [x.dtype for x in self.tensors]
        self.gradients = Gradients(self.tensors)
        self.iteration = 0
        self.states: list[State] = [
            {MASTER: as_float(x.detach())} if x.dtype in NARROW_TYPES else {} for x in self.tensors
        ]
        self.state_follows_options = False  # whether `new_state` reads any
        self.outline = ""  # all that decides a step's ops, unless `change` asks for more
        self._renewals = 0  # how often the state has got other tensors

    def get_option(self, group: int | None, name: str) -> Any:
        if self in _views.get() and group is None:
            if name not in COMMON:
                return _views.get()[self][name]
            self.forbid_in_step(f"read self.{name}", "It is applied outside, and change gets the rate")
        if name == "lr":
            forbid_in_jit("read opt.lr", "Read it outside")
        guard(self, option(group, name))
        return self.options.get(group, name)

    def set_option(self, optimizer: object, group: int | None, name: str, value: object) -> None:
        self.forbid_in_step(f"set self.{name}", "Keep what changes in the state")
        if name == "lr":
            forbid_in_jit("set opt.lr", "Set it outside, or give the optimizer a schedule")
        elif not self.is_made_inside_jit():
            forbid_in_jit(f"set opt.{name}", "Set it outside")
        if (options := self.options.changed(group, name, value)) is not self.options:
            needs_state = self.state_follows_options and options.outline != self.options.outline
            self.adopt(options, self.states_for(optimizer, options) if needs_state else self.states)

    def forbid_in_step(self, action: str, cure: str) -> None:
        if self in _views.get():
            raise RuntimeError(f"{self.name} cannot {action} in change or new_state. {cure}")

    def is_made_inside_jit(self) -> bool:
        return any(id(self) in watch.made_inside for watch in watches())

    def states_for(
        self, optimizer: object, options: Options, keeps: Callable[[int, str], bool] = lambda *_: True
    ) -> list[State]:
        """Each tensor's state under these `options`. What they do not need stays, if `keeps` says so."""
        states = []
        for at, (weight, group, old) in enumerate(zip(self.tensors, self.group_of, self.states)):
            state = {name: x for name, x in old.items() if name == MASTER or keeps(at, name)}
            for name, new in self._new_state(optimizer, weight, group, options).items():
                fits = name in old and (old[name].shape, old[name].dtype) == (new.shape, new.dtype)
                state[name] = old[name] if fits else new.assign(new)  # which gives it a buffer of its own
            states.append(state)
        return states

    def adopt(self, options: Options, states: list[State]) -> None:
        if states is not self.states:
            self._renewals += _identities(states) != _identities(self.states)
            for x in (x for state in states for x in state.values()):
                mark_as_state(x)
        self.options, self.states = options, states
        self.outline = sys.intern(f"{options.outline} {self._renewals}")  # so a guard finds it equal at once

    def named_state(self) -> dict[str, Tensor]:
        return {f"{at}.{name}": x for at, state in enumerate(self.states) for name, x in state.items()}

    def settings(self) -> list[str]:
        """Its kind, its groups and the options that are no code, in words."""
        words = [self.name, f"iteration={self.iteration}"]
        for group, tensors in enumerate(self.options.tensors):
            place = f" in group {group}" if len(self.options.tensors) > 1 else ""
            values = ((name, self.options.get(group, name)) for name in self.options.known)
            words += [f"{name}={value}{place}" for name, value in values if not holds_code(value)]
            words += [f"{len(tensors)} tensors{place}"] if place else []
        return words

    def step(self, optimizer: object, may_draw: bool) -> None:
        """`may_draw` says whether `change` can take random numbers."""
        options, is_fixed = self.options, self.is_made_inside_jit()  # then each call makes a new optimizer
        numbers = FixedNumbers(options) if is_fixed else PassedNumbers(self)

        def common(group: int | None, name: str, device: Device) -> Tensor:
            return named(wrap(numbers.node(option(group, name), device)), name)

        with no_grad():
            grads, rate_on = self.gradients.collect(), rates_of_step(self, is_fixed)
            if np.any(options.get(None, "clipnorm")):
                grads = clipped(grads, [*map(member_count, self.tensors)], partial(common, None, "clipnorm"))
            drops = [np.any(options.get(group, "lr_dropout")) for group in range(len(options.own))]
            with self.gradients.drawing() if may_draw or any(drops) else nullcontext():
                for weight, group, state, grad in zip(self.tensors, self.group_of, self.states, grads):
                    rate = rate_on(group, weight.device)
                    if drops[group]:  # also for a skipped tensor, so that later draws are alike on all ranks
                        rate = _dropped(rate, common(group, "lr_dropout", weight.device), weight)
                    if grad is not None:
                        self._update(optimizer, weight, group, state, grad, rate, numbers)
        numbers.finish()

    def check_types(self) -> None:
        for position, (each, dtype) in enumerate(zip(self.tensors, self.dtypes)):
            if each.dtype != dtype:
                raise ValueError(
                    f"{self.name}: tensor {position} was {dtype} when this optimizer was made, and is "
                    f"{each.dtype} now. Make the optimizer after astype"
                )

    def _new_state(self, optimizer: object, weight: Tensor, group: int, options: Options) -> State:
        def of_one(member: Member | None) -> State:
            with self._showing(OptionsView(FixedNumbers(options), group, weight.device, member)) as view:
                state = calls.new_state(optimizer, StandIn(member.own(start)) if member else start)
            self.state_follows_options |= view.was_read
            return state

        with no_grad():
            start = weight if weight.dtype == FLOAT32 else StandIn(as_float(weight))
            return for_each_member(self.name, weight, of_one) if member_count(weight) else of_one(None)

    def _update(
        self,
        optimizer: object,
        weight: Tensor,
        group: int,
        state: State,
        grad: Gradient,
        rate: Tensor,
        numbers: FixedNumbers,
    ) -> None:
        role = weight._cell.role or "weight"
        for suffix, x in {"": weight, "grad": grad.value, **state}.items():
            named(x, as_role(f"{role}_{suffix}"))
        before = [] if grad.exists is None else [(x, x.detach()) for x in (weight, *state.values())]
        own = {name: x for name, x in state.items() if name != MASTER}
        master = state.get(MASTER)
        exact = weight if master is None else StandIn(unrounded(weight, master))

        def updated(member: Member | None, old: Tensor, grad: Tensor, rate: Tensor, state: State) -> Tensor:
            with self._showing(OptionsView(numbers, group, weight.device, member)) as view:
                change = calls.change(optimizer, old, grad, rate, state, view)
            if np.any(self.options.get(group, "weight_decay")):
                old = old * (1 - rate * wrap(view.node(option(group, "weight_decay"))))
            return old + change

        def of_member(member: Member) -> State:
            parts = {name: member.own(x) for name, x in own.items()}
            old, own_rate = StandIn(member.own(exact)), member.own(rate) if rate.ndim else rate
            new = updated(member, old, member.own(grad.value), own_rate, parts)
            return {MASTER: new, **parts}  # no state has that name

        if member_count(weight):
            results = for_each_member(self.name, weight, of_member)
            new = results.pop(MASTER)
            for name, x in results.items():
                own[name].assign(x)
        else:
            new = updated(None, exact, grad.value, rate, own)
        weight.assign(new if master is None else master.assign(new))
        if grad.exists is not None:
            for x, old in before:
                x.assign(where(grad.exists, x, old))

    @contextmanager
    def _showing(self, view: OptionsView) -> Iterator[OptionsView]:
        """Meanwhile, `self.beta` in the subclass's code is the same as `options["beta"]`."""
        token = _views.set({self: view})
        try:
            yield view
        finally:
            _views.reset(token)


def _dropped(rate: Tensor, chance: Tensor, weight: Tensor) -> Tensor:
    is_dropped = uniform(weight.shape, weight.device) < along_members(chance, weight)
    return where(is_dropped, 0.0, along_members(rate, weight))


def _identities(states: list[State]) -> list[dict[str, int]]:
    return [{name: id(x) for name, x in state.items()} for state in states]
