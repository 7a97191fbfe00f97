"""Time narrow nets and users' own recurrent cells, beside JAX on the same weights and data."""

import itertools
from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import row_nets
from row_nets import DT, ODE_STEPS, RowNet
from transforms import Contest, Rows, Weights, compare, normal, their_mlp

import litenn as nn

TheirNet = Callable[[Weights, jax.Array], jax.Array]


def poisson(weights: Weights, points: jax.Array) -> jax.Array:
    hessians = jax.vmap(jax.hessian(lambda x: their_mlp(weights, x, jnp.tanh)[0]))(points)
    return jnp.trace(hessians, axis1=1, axis2=2)


def residual(weights: Weights, x: jax.Array) -> jax.Array:
    x = their_mlp(weights[:2], x)
    for first in range(2, len(weights) - 2, 4):
        gamma, beta, *layer = weights[first : first + 4]
        x = x + jnp.tanh(their_mlp(layer, jax.nn.standardize(x) * gamma + beta))
    return their_mlp(weights[-2:], x)


def cell(weights: Weights, xs: jax.Array) -> jax.Array:
    project, *recurrent, head = (partial(their_mlp, weights[at : at + 2]) for at in (0, 2, 4, 6))
    step, first = partial(row_nets.gated_step, jax.nn, *recurrent), jnp.zeros((xs.shape[1], len(weights[3])))
    return head(jax.lax.scan(step, first, project(xs), unroll=4)[1])


def linear(weights: Weights, xs: jax.Array) -> jax.Array:
    step, first = partial(row_nets.linear_step, jax.nn), jnp.zeros((xs.shape[1], 256))
    return their_mlp(weights, xs, lambda xs: jax.lax.scan(step, first, xs, unroll=8)[1])


def ode(weights: Weights, start: jax.Array) -> jax.Array:
    step = partial(row_nets.runge_kutta_step, partial(their_mlp, weights, activation=jnp.tanh))
    return jax.lax.scan(step, start, jnp.full(ODE_STEPS, DT), unroll=4)[1]


THEIRS: dict[str, TheirNet] = {"narrow": their_mlp, "ensemble": jax.vmap(their_mlp, (0, None))}
THEIRS |= {each.__name__: each for each in (poisson, residual, cell, linear, ode)}


def contest(make: Callable[..., RowNet], theirs: TheirNet, count: int, **options: int) -> Contest:
    model, *shapes = make(count, **options)

    def ours(x: nn.Tensor, y: nn.Tensor) -> nn.Tensor:
        loss = nn.mse_loss(model(x), y)
        loss.backward()
        return loss

    def loss(weights: Weights, x: jax.Array, y: jax.Array) -> jax.Array:
        return ((theirs(weights, x) - y) ** 2).mean()

    return Contest(model, ours, jax.value_and_grad(loss), [normal(*shape) for shape in shapes])


ROWS: Rows = {
    name: (partial(contest, make, THEIRS[name]), *counts) for name, (make, *counts) in row_nets.NETS.items()
}
for name, width in itertools.product(("narrow", "cell"), (20, 50, 100, 256)):
    ROWS[f"{name}{width}"] = (partial(ROWS[name][0], width=width), *ROWS[name][1:])

if __name__ == "__main__":
    compare(ROWS, __doc__)
