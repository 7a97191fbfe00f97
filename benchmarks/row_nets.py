"""Nets whose rows never meet: narrow ones, and recurrent cells as users write them. They need no peer."""

import itertools
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import litenn as nn

Shape = tuple[int, ...]
ODE_STEPS, DT = 20, 0.1


class RowNet(NamedTuple):
    """A regression."""

    model: nn.Module
    x: Shape
    y: Shape


def mlp(*widths: int, activation: Callable[..., Any] = nn.relu) -> nn.Module:
    layers = [layer for pair in itertools.pairwise(widths) for layer in (nn.Dense(*pair), activation)]
    return nn.Sequential(*layers[:-1])


def narrow(count: int, width: int = 64) -> RowNet:
    return RowNet(mlp(32, *[width] * 5, 3), (count, 32), (count, 3))


def ensemble(count: int, members: int = 8) -> RowNet:
    """The members share the points."""
    rows = count // members
    return RowNet(nn.Ensemble([narrow(rows).model for _ in range(members)]), (rows, 32), (members, rows, 3))


class Laplacian(nn.Module):
    """Of a net, at points in space."""

    def __init__(self) -> None:
        self.net = mlp(3, 64, 64, 64, 1, activation=nn.tanh)

    def forward(self, points: nn.Tensor) -> nn.Tensor:
        return nn.vmap(lambda x: (nn.hessian(self.net, x) * nn.eye(3)).sum())(points)


def poisson(count: int) -> RowNet:
    return RowNet(Laplacian(), (count, 3), (count,))


class Residual(nn.Module):
    """Three blocks, each with a norm and a skip."""

    def __init__(self, width: int) -> None:
        self.first = nn.Dense(32, width)
        self.blocks = [nn.Sequential(nn.LayerNorm(width), nn.Dense(width, width), nn.tanh) for _ in range(3)]
        self.last = nn.Dense(width, 3)

    def forward(self, x: nn.Tensor) -> nn.Tensor:
        x = self.first(x)
        for block in self.blocks:
            x = x + block(x)
        return self.last(x)


def residual(count: int) -> RowNet:
    return RowNet(Residual(64), (count, 32), (count, 3))


def gated_step(maths: Any, by_gate: Any, by_candidate: Any, h: Any, x: Any) -> tuple[Any, Any]:
    """A minimal gated unit, with litenn's `maths` or JAX's."""
    gate = maths.sigmoid(x[:, : h.shape[1]] + by_gate(h))
    h = gate * h + (1 - gate) * maths.tanh(x[:, h.shape[1] :] + by_candidate(gate * h))
    return h, h


class Cell(nn.Module):
    def __init__(self, width: int) -> None:
        self.project = nn.Dense(32, 2 * width)
        self.gate, self.candidate, self.head = (nn.Dense(width, each) for each in (width, width, 8))

    def forward(self, xs: nn.Tensor) -> nn.Tensor:
        step, first = (
            partial(gated_step, nn, self.gate, self.candidate),
            nn.zeros((xs.shape[1], len(self.gate.bias))),
        )
        return self.head(nn.scan(step, first, self.project(xs))[1])


def cell(count: int, width: int = 128, length: int = 100) -> RowNet:
    return RowNet(Cell(width), (length, count, 32), (length, count, 8))


def linear_step(maths: Any, h: Any, x: Any) -> tuple[Any, Any]:
    h = h + maths.sigmoid(x[:, :256]) * (x[:, 256:] - h)
    return h, h


def linear(count: int, length: int = 256) -> RowNet:
    """Two gated linear recurrences."""

    def mix(xs: nn.Tensor) -> nn.Tensor:
        return nn.scan(partial(linear_step, nn), nn.zeros((count, 256)), xs)[1]

    model = nn.Sequential(nn.Dense(32, 512), mix, nn.Dense(256, 512), mix, nn.Dense(256, 8))
    return RowNet(model, (length, count, 32), (length, count, 8))


def runge_kutta_step(field: Callable[[Any], Any], state: Any, dt: Any) -> tuple[Any, Any]:
    k1 = field(state)
    k2 = field(state + dt / 2 * k1)
    k3 = field(state + dt / 2 * k2)
    k4 = field(state + dt * k3)
    return (state + dt / 6 * (k1 + 2 * k2 + 2 * k3 + k4),) * 2


class Ode(nn.Module):
    """That of the sample neural_ode.py."""

    def __init__(self) -> None:
        self.field = mlp(2, 64, 2, activation=nn.tanh)

    def forward(self, start: nn.Tensor) -> nn.Tensor:
        return nn.scan(partial(runge_kutta_step, self.field), start, nn.full((ODE_STEPS,), DT))[1]


def ode(count: int) -> RowNet:
    return RowNet(Ode(), (count, 2), (ODE_STEPS, count, 2))


# How each is made, and its count of rows on a GPU and on a CPU.
NETS: dict[str, tuple[Callable[..., RowNet], int, int]] = {
    "narrow": (narrow, 1 << 18, 1 << 14),
    "poisson": (poisson, 16384, 2048),
    "cell": (cell, 64, 16),
    "linear": (linear, 16, 2),
    "residual": (residual, 1 << 18, 1 << 14),
    "ensemble": (ensemble, 1 << 18, 1 << 14),
    "ode": (ode, 64, 64),
}


def step_of(name: str, on_gpu: bool, **options: int) -> Callable[[], nn.Tensor]:
    """A training step with Adam, on zeros. It serves to count launches, and to read kernels."""
    make, *counts = NETS[name]
    model, *shapes = make(counts[not on_gpu], **options)
    optimizer = nn.optim.Adam(model.trainables())

    @nn.jit
    def step(x: nn.Tensor, y: nn.Tensor) -> nn.Tensor:
        optimizer.zero_grad()
        loss = nn.mse_loss(model(x), y)
        loss.backward()
        optimizer.step()
        return loss

    return partial(step, *map(nn.zeros, shapes))
