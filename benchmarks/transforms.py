"""Time training steps that need `Ensemble` or `vmap`, beside JAX on the same weights and data."""

import argparse
import os
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from row_nets import mlp
from timing import announce_devices, milliseconds, our_ms, print_heading, print_row, settle

import litenn as nn

ON_GPU = not nn.devices.get_current().traits.is_cpu
STEPS_COMPARED, TOLERANCE = 4, 2e-2 if ON_GPU else 1e-4
_PADDING = ((0, 1), (0, 1))

rng = np.random.default_rng(0)
Weights = list[jax.Array]


class Contest(NamedTuple):
    model: nn.Module
    ours: Callable[..., nn.Tensor]  # from the data: sets the gradients, and gives the loss
    theirs: Callable[..., tuple[jax.Array, Weights]]  # from the weights and data: the loss and its gradients
    data: Sequence[np.ndarray]


def normal(*shape: int) -> np.ndarray:
    return rng.standard_normal(shape, np.float32)


def their_mlp(weights: Weights, x: jax.Array, activation: Callable[..., Any] = jax.nn.relu) -> jax.Array:
    for weight, bias in zip(weights[:-2:2], weights[1:-2:2]):
        x = activation(x @ weight + bias)
    return x @ weights[-2] + weights[-1]


def cnn() -> nn.Module:
    first, second = (
        nn.Conv2D(*x, 3, stride=2, padding=_PADDING, use_bias=False) for x in ((1, 16), (16, 32))
    )
    return nn.Sequential(first, nn.relu, second, nn.relu, nn.flatten, nn.Dense(7 * 7 * 32, 10))


def their_cnn(weights: Weights, x: jax.Array) -> jax.Array:
    x = x.reshape(-1, 28, 28, 1)
    for weight in weights[:2]:
        x = jax.lax.conv_general_dilated(
            x, weight, (2, 2), _PADDING, dimension_numbers=("NHWC", "HWIO", "NHWC")
        )
        x = jax.nn.relu(x)
    return x.reshape(len(x), -1) @ weights[2] + weights[3]


def their_weights(model: nn.Module) -> Weights:
    """In the layouts that JAX's users choose: inputs before outputs, and channels last."""
    weights = []
    for name, x in model.state().items():
        array = x.numpy()
        if array.ndim >= 4:
            array = np.moveaxis(array, (-4, -3), (-1, -2))
        elif name.endswith("weight"):
            if array.shape[-1] == 7 * 7 * 32:
                array = array.reshape(*array.shape[:-1], 32, 49).swapaxes(-1, -2).reshape(array.shape)
            array = array.swapaxes(-1, -2)
        weights.append(jnp.asarray(array))
    return weights


def their_loss(logits: jax.Array, labels: jax.Array) -> jax.Array:
    return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean()


def many(count: int, make: Callable[[], nn.Module], net: Callable[..., Any], *shape: int) -> Contest:
    """Each net has a batch of its own."""
    ensemble = nn.Ensemble([make() for _ in range(count)])

    def ours(x: nn.Tensor, labels: nn.Tensor) -> nn.Tensor:
        loss = nn.vmap(nn.cross_entropy)(ensemble.each(x), labels).sum()
        loss.backward()
        return loss

    def theirs(*arguments: Any) -> tuple[jax.Array, Weights]:
        losses, grads = jax.vmap(jax.value_and_grad(lambda w, x, y: their_loss(net(w, x), y)))(*arguments)
        return losses.sum(), grads

    return Contest(ensemble, ours, theirs, (normal(count, 128, *shape), rng.integers(10, size=(count, 128))))


def private(count: int) -> Contest:
    """Each example's gradient is clipped to a norm of 1."""
    model = cnn()
    weights = model.trainables()

    @nn.vmap
    def clipped(x: nn.Tensor, label: nn.Tensor) -> tuple[nn.Tensor, list[nn.Tensor]]:
        loss = nn.cross_entropy(model(x[None]), label[None])
        grads = nn.grad(loss, weights)
        scale = 1 / nn.maximum(nn.sqrt(sum(nn.square(grad).sum() for grad in grads)), 1)
        return loss, [grad * scale for grad in grads]

    def ours(x: nn.Tensor, labels: nn.Tensor) -> nn.Tensor:
        losses, grads = clipped(x, labels)
        for weight, grad in zip(weights, grads):
            weight.grad = grad.mean(0)
        return losses.mean()

    def their_clipped(weights: Weights, x: jax.Array, label: jax.Array) -> tuple[jax.Array, Weights]:
        loss, grads = jax.value_and_grad(lambda w: their_loss(their_cnn(w, x), label[None]))(weights)
        scale = 1 / jnp.maximum(jnp.sqrt(sum(jnp.square(grad).sum() for grad in grads)), 1)
        return loss, [grad * scale for grad in grads]

    def theirs(*arguments: Any) -> Any:
        return jax.tree.map(lambda x: x.mean(0), jax.vmap(their_clipped, (None, 0, 0))(*arguments))

    return Contest(model, ours, theirs, (normal(count, 1, 28, 28), rng.integers(10, size=count)))


Rows = dict[str, tuple[Callable[[int], Contest], int, int]]  # how each is made; its size on a GPU and a CPU
ROWS: Rows = {
    "mlps": (lambda count: many(count, lambda: mlp(64, 128, 128, 10), their_mlp, 64), 256, 16),
    "cnns": (lambda count: many(count, cnn, their_cnn, 1, 28, 28), 32, 4),
    "private": (private, 1024, 128),
}


def our_step(contest: Contest) -> Callable[[], nn.Tensor]:
    optimizer, data = nn.optim.Adam(contest.model.trainables(), eps=1e-8), [*map(nn.tensor, contest.data)]
    find_gradients = contest.ours  # `jit` would watch the arrays in `contest` if the step read it

    @nn.jit
    def step(*data: nn.Tensor) -> nn.Tensor:
        optimizer.zero_grad()
        loss = find_gradients(*data)
        optimizer.step()
        return loss

    return lambda: step(*data)


def their_step(contest: Contest) -> tuple[Callable[[], jax.Array], Callable[[], object]]:
    """The step, and how to wait for it."""
    adam, weights, data = optax.adam(1e-3), their_weights(contest.model), jax.device_put(contest.data)
    state = [weights, adam.init(weights)]

    def update(weights: Weights, moments: Any, *data: jax.Array) -> tuple[jax.Array, Weights, Any]:
        loss, grads = contest.theirs(weights, *data)
        changes, moments = adam.update(grads, moments)
        return loss, optax.apply_updates(weights, changes), moments

    jitted = jax.jit(update, donate_argnums=(0, 1))

    def step() -> jax.Array:
        loss, *state[:] = jitted(*state, *data)
        return loss

    return step, lambda: jax.block_until_ready(state)


def compare(table: Rows, description: str) -> None:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("rows", nargs="*", default=list(table), help=f"any of {', '.join(table)}")
    rows = parser.parse_args().rows
    if unknown := set(rows) - set(table):
        parser.error(f"there is no row called {', '.join(unknown)}")
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    announce_devices()
    print(f"JAX {jax.__version__} on {jax.default_backend()}. Milliseconds a step, and ours over theirs.\n")
    print_heading(
        "Net", "Count", f"litenn, {(precision := 'mixed' if ON_GPU else 'float32')}", "JAX", "Launches"
    )
    for row in rows:
        make, on_gpu, on_cpu = table[row]
        contest = make(count := on_gpu if ON_GPU else on_cpu)
        (their, wait), step = their_step(contest), our_step(contest)
        with nn.precision(precision):
            found, expected = ([float(each()) for _ in range(STEPS_COMPARED)] for each in (step, their))
            np.testing.assert_allclose(found, expected, TOLERANCE, err_msg="the losses differ")
            ours, theirs, launches = our_ms(step), milliseconds(their, wait), settle(step)
        print_row(row, count, f"{ours:.3g}", f"{theirs:.3g} (**{ours / theirs:.2f}**)", launches)


if __name__ == "__main__":
    compare(ROWS, __doc__)
