"""The base class of all optimizers."""

from __future__ import annotations

import weakref
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

from litenn.core.context import forbid_in_jit, watches
from litenn.core.hooks import unwatched
from litenn.core.interrupts import indivisible, will_change
from litenn.core.operation import operation
from litenn.core.reuse.descriptions import Description
from litenn.core.reuse.tapes import Unrepeatable
from litenn.core.tensor import Tensor, TensorLike, tensor
from litenn.core.torch_names import OPTIMIZER, ExplainsKeywords, advise
from litenn.core.watch.places import ATTRIBUTE, Place, namespace
from litenn.ops.arguments import as_int
from litenn.ops.state import assign_all
from litenn.optim.engine import Engine
from litenn.optim.gradients import Gradients
from litenn.optim.groups import Group, Trainables, parse
from litenn.optim.members import Numbers, spread_counters
from litenn.optim.options import COMMON, Check, Options, own_options
from litenn.optim.schedules import Schedule

_ENGINE = "_Optimizer__engine"  # the only attribute that this class sets
_OPTIONS_ELSEWHERE = (
    *("alpha", "amsgrad", "beta1", "beta2", "beta_1", "beta_2", "betas", "clip_norm", "dampening", "decay"),
    *("eps", "epsilon", "learning_rate", "max_norm", "momentum", "nesterov", "ns_steps", "rho", "wd"),
)


class _Groups:
    """Unlike a property, it leaves a subclass free to have an attribute of the same name."""

    def __get__(self, optimizer: Optimizer | None, owner: type | None = None) -> tuple[Group, ...]:
        if optimizer is None:
            return ()
        engine = engine_of(optimizer)
        return tuple(Group(optimizer, engine, index) for index in range(len(engine.options.own)))


class Optimizer(ExplainsKeywords, ABC):
    """Subclass it, and write `change` and, if it keeps anything between steps, `new_state`.

    `tensors` are the leaves to train, or groups: dicts of `"tensors"` and any option but `clipnorm`.
    `options` are the subclass's own, by name. For each, `checks` may have a function that takes the
    optimizer's name, the option's name and a number, and raises if that is bad. They are attributes, also of
    each of its `groups`, as are `lr`, `lr_decay`, `lr_dropout`, `clipnorm` and `weight_decay`. `lr` may be
    a function of the number of steps taken.

    >>> class SignDescent(nn.optim.Optimizer):
    ...     def change(self, weight, grad, rate, state, options):
    ...         return -rate * nn.sign(grad)
    >>> w = nn.tensor(1.0, requires_grad=True)
    >>> (w * w).backward()
    >>> SignDescent([w], lr=0.25).step()
    >>> w.item()
    0.75
    """

    groups = _Groups()

    def __init__(
        self,
        tensors: Trainables,
        options: Mapping[str, Any] | None = None,
        *,
        lr: Numbers | Schedule = 0.001,
        lr_decay: Numbers = 0.0,
        lr_dropout: Numbers = 0.0,
        clipnorm: Numbers = 0.0,
        weight_decay: Numbers = 0.0,
        checks: Mapping[str, Check] | None = None,
    ) -> None:
        name, values = type(self).__name__, _checked_names(type(self).__name__, options)
        known = COMMON | own_options(type(self), values, checks or {})
        values |= {"lr": lr, "lr_decay": lr_decay, "lr_dropout": lr_dropout}
        values |= {"clipnorm": clipnorm, "weight_decay": weight_decay}
        grouped, own = parse(name, tensors)
        engine = namespace(self)[_ENGINE] = Engine(self, Options(name, known, grouped, values, own))
        engine.adopt(engine.options, engine.states_for(self, engine.options))

    def new_state(self, weight: Tensor) -> dict[str, Tensor]:
        """What is kept for one `weight` between steps: tensors by name."""
        return {}

    @abstractmethod
    def change(
        self, weight: Tensor, grad: Tensor, rate: Tensor, state: dict[str, Tensor], options: Mapping[str, Any]
    ) -> Tensor:
        """What to add to `weight`, given its `grad`, the learning `rate` and the `options` of its group.

        It assigns to the tensors of `state`. Of an ensemble, it sees one member.
        """

    def __getattribute__(self, name: str) -> Any:
        engine = namespace(self).get(_ENGINE)
        if engine is not None and name in engine.options.known:
            return engine_of(self).get_option(None, name)
        try:
            return object.__getattribute__(self, name)
        except AttributeError as error:
            advise(error, OPTIMIZER)
            raise

    def __setattr__(self, name: str, value: object) -> None:
        engine = namespace(self).get(_ENGINE)
        if engine is not None and name in engine.options.known:
            engine.set_option(self, None, name, value)
        elif engine is not None and name in _OPTIONS_ELSEWHERE and _is_litenns(self):
            raise AttributeError(
                f"{engine.name} has no option {name}. It has {', '.join(engine.options.known)}"
            )
        else:
            super().__setattr__(name, value)

    @property
    def iteration(self) -> int:
        """How many steps have been taken."""
        engine_of(self).forbid_in_step("read self.iteration", "Count the steps in the state")
        forbid_in_jit("read opt.iteration", "Read it outside")
        return engine_of(self).iteration

    @iteration.setter
    def iteration(self, value: int) -> None:
        forbid_in_jit("set opt.iteration", "Set it outside")
        engine_of(self).iteration = as_int(type(self).__name__, "iteration", value, least=0)

    def zero_grad(self) -> None:
        """Set each tensor's `.grad` to None."""
        for each in engine_of(self).tensors:
            each.grad = None

    @indivisible
    @operation
    def step(self) -> None:
        """Update each tensor that has a gradient."""
        engine = engine_of(self)
        engine.check_types()
        for watch in watches():
            for name in ("gradients", "outline"):
                watch.note(Place(engine, ATTRIBUTE, name), f"an option of {engine.name}")
        if _is_litenns(self) and not engine.is_made_inside_jit():  # so no code is the user's
            unwatched(engine.step, self, may_draw=False)
        else:
            engine.step(self, may_draw=not _is_litenns(self))

    def __reuse_key__(self, call: Description) -> None:
        """All that `step` reads, but for the numbers that the host passes anew each time.

        Only litenn's own classes are asked, as a user's `change` may read anything.
        """
        engine = engine_of(self)
        if type(engine.gradients) is not Gradients:
            raise Unrepeatable
        call.key += (weakref.ref(engine), engine.outline)
        state = (x for own in engine.states for x in own.values())
        call.add_arguments((*engine.tensors, *(each.grad for each in engine.tensors), *state))

    def state(self) -> dict[str, Tensor]:
        """`iteration`, and the live state of each tensor by its position: `0.m`, `0.v`, `0.a`, `0.steps`.

        A 16-bit tensor also has its float32 copy there, as `0.master`.
        """
        return {"iteration": tensor(self.iteration), **engine_of(self).named_state()}

    @indivisible
    @operation
    def load_state(self, mapping: Mapping[str, TensorLike]) -> None:
        """Take over all of `mapping`, an earlier `state()` or, if it does not fit, none of it."""
        engine, state = engine_of(self), type(self).state(self)
        assign_all(f"{engine.name}.load_state", state, spread_counters(state, mapping))
        will_change(engine, "iteration")
        self.iteration = state["iteration"].item()


def engine_of(optimizer: Optimizer) -> Engine:
    for watch in watches():
        watch.note(Place(optimizer, ATTRIBUTE, _ENGINE), type(optimizer).__name__)
    try:
        engine: Engine = namespace(optimizer)[_ENGINE]
    except KeyError:
        raise RuntimeError(
            f"{type(optimizer).__name__}.__init__ must call super().__init__(tensors, options, **common)"
        ) from None
    return engine


def _is_litenns(optimizer: Optimizer) -> bool:
    return type(optimizer).__module__.startswith("litenn.")


def _checked_names(owner: str, options: object) -> dict[str, Any]:
    if not isinstance(options, Mapping | None):
        raise TypeError(
            f"{owner}: the options are a dict, not {options!r}. The rate goes by keyword, as lr=0.1"
        )
    for name in (values := dict(options or {})):
        if name in COMMON:
            raise TypeError(
                f"{owner}: every optimizer has {name}. Pass it as a keyword, not among the options"
            )
        if name == "tensors" or hasattr(Optimizer, name):
            raise ValueError(f"{owner}: {name!r} has a meaning already, so give the option another name")
    return values
