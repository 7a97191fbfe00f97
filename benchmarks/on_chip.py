"""Time narrow nets and users' own recurrent cells, beside JAX on the same weights and data."""

import itertools
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from transforms import Contest, Rows, Weights, compare, mlp, normal, their_mlp

import litenn as nn


def regression(model: nn.Module, theirs: Callable[..., jax.Array], *shapes: tuple[int, ...]) -> Contest:
    def ours(x: nn.Tensor, y: nn.Tensor) -> nn.Tensor:
        loss = nn.mse_loss(model(x), y)
        loss.backward()
        return loss

    def loss(weights: Weights, x: jax.Array, y: jax.Array) -> jax.Array:
        return ((theirs(weights, x) - y) ** 2).mean()

    return Contest(model, ours, jax.value_and_grad(loss), [normal(*shape) for shape in shapes])


def narrow(count: int, width: int = 64) -> Contest:
    return regression(mlp(32, *[width] * 5, 3), their_mlp, (count, 32), (count, 3))


def poisson(count: int) -> Contest:
    """The loss has the Laplacian of a net, at points in space."""
    model = mlp(3, 64, 64, 64, 1, activation=nn.tanh)

    def ours(points: nn.Tensor, sources: nn.Tensor) -> nn.Tensor:
        laplacians = nn.vmap(lambda x: (nn.hessian(model, x) * nn.eye(3)).sum())(points)
        loss = nn.mse_loss(laplacians, sources)
        loss.backward()
        return loss

    def loss(weights: Weights, points: jax.Array, sources: jax.Array) -> jax.Array:
        hessians = jax.vmap(jax.hessian(lambda x: their_mlp(weights, x, jnp.tanh)[0]))(points)
        return ((jnp.trace(hessians, axis1=1, axis2=2) - sources) ** 2).mean()

    return Contest(model, ours, jax.value_and_grad(loss), (normal(count, 3), normal(count)))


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


def residual(count: int, width: int = 64) -> Contest:
    def theirs(weights: Weights, x: jax.Array) -> jax.Array:
        x = their_mlp(weights[:2], x)
        for first in range(2, len(weights) - 2, 4):
            gamma, beta, *layer = weights[first : first + 4]
            x = x + jnp.tanh(their_mlp(layer, jax.nn.standardize(x) * gamma + beta))
        return their_mlp(weights[-2:], x)

    return regression(Residual(width), theirs, (count, 32), (count, 3))


def ensemble(count: int, members: int = 8) -> Contest:
    """The members share the points."""
    model = nn.Ensemble([mlp(32, *[64] * 5, 3) for _ in range(members)])
    theirs, rows = jax.vmap(their_mlp, (0, None)), count // members
    return regression(model, theirs, (rows, 32), (members, rows, 3))


class Cell(nn.Module):
    """A minimal gated unit."""

    def __init__(self, width: int) -> None:
        self.project = nn.Dense(32, 2 * width)
        self.gate, self.candidate, self.head = (nn.Dense(width, each) for each in (width, width, 8))

    def forward(self, xs: nn.Tensor) -> nn.Tensor:
        def step(h: nn.Tensor, x: nn.Tensor) -> tuple[nn.Tensor, nn.Tensor]:
            gate = nn.sigmoid(x[:, : h.shape[1]] + self.gate(h))
            h = gate * h + (1 - gate) * nn.tanh(x[:, h.shape[1] :] + self.candidate(gate * h))
            return h, h

        first = nn.zeros((xs.shape[1], len(self.gate.bias)))
        return self.head(nn.scan(step, first, self.project(xs))[1])


def cell(count: int, width: int = 128) -> Contest:
    def theirs(weights: Weights, xs: jax.Array) -> jax.Array:
        project, by_gate, by_candidate, head = (
            partial(their_mlp, weights[at : at + 2]) for at in (0, 2, 4, 6)
        )

        def step(h: jax.Array, x: jax.Array) -> tuple[jax.Array, jax.Array]:
            gate = jax.nn.sigmoid(x[:, :width] + by_gate(h))
            h = gate * h + (1 - gate) * jnp.tanh(x[:, width:] + by_candidate(gate * h))
            return h, h

        return head(jax.lax.scan(step, jnp.zeros((count, width)), project(xs), unroll=4)[1])

    return regression(Cell(width), theirs, (100, count, 32), (100, count, 8))


def linear(count: int, width: int = 256) -> Contest:
    """Two gated linear recurrences."""

    def mixing(scan: Callable[..., Any], sigmoid: Callable[..., Any], zeros: Callable[..., Any]) -> Any:
        def step(h: Any, x: Any) -> tuple[Any, Any]:
            h = h + sigmoid(x[:, :width]) * (x[:, width:] - h)
            return h, h

        return lambda xs: scan(step, zeros((count, width)), xs)[1]

    ours, theirs = (
        mixing(nn.scan, nn.sigmoid, nn.zeros),
        mixing(partial(jax.lax.scan, unroll=8), jax.nn.sigmoid, jnp.zeros),
    )
    layers = [nn.Dense(32, 2 * width), ours, nn.Dense(width, 2 * width), ours, nn.Dense(width, 8)]
    return regression(
        nn.Sequential(*layers), partial(their_mlp, activation=theirs), (256, count, 32), (256, count, 8)
    )


ROWS: Rows = {
    "narrow": (narrow, 1 << 18, 1 << 14),
    "poisson": (poisson, 16384, 2048),
    "cell": (cell, 64, 16),
    "linear": (linear, 16, 2),
    "residual": (residual, 1 << 18, 1 << 14),
    "ensemble": (ensemble, 1 << 18, 1 << 14),
}
for make, width in itertools.product((narrow, cell), (20, 50, 100, 256)):
    ROWS[f"{make.__name__}{width}"] = (partial(make, width=width), *ROWS[make.__name__][1:])

if __name__ == "__main__":
    compare(ROWS, __doc__)
