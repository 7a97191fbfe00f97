"""Two programs take the same random steps, one through `jit`. It must give the same, or raise JitError.

For a long run: pytest tests/core/test_jit_machine.py --hypothesis-profile=long
"""

import copy

import numpy as np
from checks import assert_close, normal
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule

import litenn as nn


class World:
    """All tensors are 3×3, so that any can take another's place, and few kernels need building."""

    def __init__(self, wrap):
        nn.seed(0)
        self.model = nn.Sequential(nn.Dense(3, 3, use_bias=False), nn.Dropout(0.25))
        self.weight, self.count = self.model[0].weight, nn.Tensor((3, 3))
        self.optimizer = nn.optim.SGD([self.weight], lr=0.1, momentum=0.5, lr_decay=0.5)
        self.held = [
            self.weight,
            self.count,
            nn.tensor(normal(3, 3)),
            nn.tensor(normal(3, 3), requires_grad=True),
        ]
        self.ring, self.options = [nn.Tensor((3, 3)) for _ in range(3)], {"gain": 1.0}
        self.functions = {name: wrap(function) for name, function in vars(Functions).items() if name in CALLS}
        self.saved = self.snapshot()

    def snapshot(self):
        return copy.deepcopy((self.model.state(), self.optimizer.state()))

    def observe(self):
        tensors = [*self.held, self.weight, self.count, *self.ring, *self.model.state().values()]
        tensors += self.optimizer.state().values()
        flags = [(x.requires_grad, x.grad is None, [x is y for y in tensors]) for x in tensors]
        grads = [x.grad for x in tensors if x.grad is not None]
        return [*flags, self.model.is_training()], [x.numpy() for x in (*tensors, *grads)]


class Functions:
    """What is jitted. Each takes two tensors, which may be the same one or the world's own."""

    def predict(world, a, b):
        return world.model(a)

    def accumulate(world, a, b):
        (world.model(a.detach()) * b.detach()).mean().backward()
        return world.model[0].weight.grad

    def train(world, a, b):
        world.optimizer.zero_grad()
        Functions.accumulate(world, a, b)
        world.optimizer.step()
        return world.weight.T

    def differentiate(world, a, b):
        (a * b * world.weight).mean().backward()
        return a

    def update(world, a, b):
        old = world.weight.detach()
        world.optimizer.step()
        return old

    def swap(world, a, b):
        old = world.count.detach()
        world.count.assign(b)
        twin = b.detach()
        twin.assign(old)
        return old[::-1]

    def overwrite(world, a, b):
        a.assign(nn.tanh(a.T + b + world.count))
        return b

    def patch(world, a, b):
        with nn.no_grad():
            a[1] = b[:, 0]
        return a.detach()

    def rotate(world, a, b):
        world.ring.append(world.ring.pop(0).assign(a))
        return world.ring[0] * world.options["gain"] * getattr(world.model, "mask", 1.0)

    def adapt(world, a, b):
        optimizer = nn.optim.SGD([world.weight], lr=0.1, lr_decay=1.0)
        optimizer.zero_grad()
        Functions.accumulate(world, a, b)
        optimizer.step()

    def evaluate(world, a, b):
        world.model.set_training(False)
        return world.functions["predict"](world, a, b).detach()


CALLS = [name for name in vars(Functions) if not name.startswith("_")]
VIEWS = {
    "transpose": lambda x: x.T,
    "detach": lambda x: x.detach(),
    "broadcast": lambda x: nn.broadcast_to(x.detach()[1], (3, 3)),
    "leaf": lambda x: nn.tensor(x, requires_grad=True),
    "grad": lambda x: x if x.grad is None else x.grad,
    "itself": lambda x: x,
}
PLACES = st.integers(0, 3)


class JitEqualsEager(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.jitted, self.eager, self.seed = World(nn.jit), World(lambda function: function), 0

    def both(self, action):
        """After a JitError nothing may have changed, so the plain program leaves that step out."""
        self.seed += 1
        errors = []
        for world in (self.jitted, self.eager):
            nn.seed(self.seed)
            try:
                action(world)
            except nn.JitError:
                assert world is self.jitted
                return []
            except ValueError as error:
                errors.append(str(error))
        assert not errors or errors == [errors[0]] * 2
        return errors

    @rule(
        name=st.sampled_from(CALLS),
        a=PLACES,
        b=PLACES,
        target_place=st.integers(2, 4),
        times=st.integers(1, 2),
    )
    def call(self, name, a, b, target_place, times):
        def action(world):
            result = world.functions[name](world, world.held[a], world.held[b])
            if result is not None and target_place < 4:
                world.held[target_place] = result

        for _ in range(times):
            if self.both(action) and name in ("train", "adapt"):
                # A recording that raises is undone, while the plain function had got as far as this.
                self.jitted.optimizer.zero_grad()

    @rule(name=st.sampled_from(["train", "accumulate", "overwrite", "swap", "rotate"]), a=PLACES)
    def call_again(self, name, a):
        """A few calls, made often, so that replays meet what has changed since their recording."""
        self.call(name, a, 2, 4, 1)

    @rule(kind=st.sampled_from(list(VIEWS)), source=PLACES, place=st.integers(2, 3))
    def view(self, kind, source, place):
        self.both(lambda world: world.held.__setitem__(place, VIEWS[kind](world.held[source])))

    @rule(place=PLACES, source=PLACES)
    def assign(self, place, source):
        self.both(lambda world: world.held[place].assign(world.held[source]))

    @rule(place=PLACES)
    def backward(self, place):
        self.both(lambda world: world.held[place].backward(normal(3, 3)))

    @rule(method=st.sampled_from(["step", "zero_grad"]), lr=st.sampled_from([0.1, 0.3]))
    def optimize(self, method, lr):
        self.both(lambda world: (setattr(world.optimizer, "lr", lr), getattr(world.optimizer, method)()))

    @rule(method=st.sampled_from(["set_training", "set_trainable"]), flag=st.booleans())
    def switch(self, method, flag):
        self.both(lambda world: getattr(world.model, method)(flag))

    @rule(place=PLACES)
    def replace_the_weight(self, place):
        def action(world):
            del world.model[0].weight  # as its replacement may be frozen
            world.model[0].weight = world.weight if place < 2 else VIEWS["leaf"](world.held[place])

        self.both(action)

    @rule(gain=st.sampled_from([1.0, 0.5]), rate=st.sampled_from([0.0, 0.25]), decay=st.sampled_from([0, 1]))
    def set_options(self, gain, rate, decay):
        def action(world):
            world.options["gain"], world.model[1].rate, world.optimizer.weight_decay = gain, rate, decay

        self.both(action)

    @rule(kind=st.sampled_from(["absent", "number", "tensor"]))
    def set_the_mask(self, kind):
        def action(world):
            world.model.mask = nn.tensor(normal(3, 3)) if kind == "tensor" else 0.5
            if kind == "absent":
                del world.model.mask

        self.both(action)

    @rule()
    def replace_the_optimizer(self):
        self.both(lambda world: setattr(world, "optimizer", nn.optim.SGD([world.weight], momentum=0.5)))

    @rule(loads=st.booleans())
    def save_or_load(self, loads):
        def action(world):
            if loads:
                world.model.load_state(world.saved[0], strict=False)
                world.optimizer.load_state(world.saved[1])
            else:
                world.saved = world.snapshot()

        self.both(action)

    @invariant()
    def agree(self):
        (flags, values), (expected_flags, expected) = self.jitted.observe(), self.eager.observe()
        assert flags == expected_flags
        for value, wanted in zip(values, expected, strict=True):
            if np.abs(wanted).max() < 1e6:  # past that, rounding decides
                assert_close(value, wanted, 2e-3)


TestJitEqualsEager = JitEqualsEager.TestCase
TestJitEqualsEager.settings = settings(
    max_examples=max(settings().max_examples // 2, 1), stateful_step_count=30
)
