"""Random nets and cells from a seed, and the means to compare their chains with the plain path."""

import contextlib
import math

import numpy as np
import pytest

import litenn as nn
from litenn.chains import costs, finding, layout

WIDTHS = (1, 2, 3, 8, 13, 16, 20, 32, 40, 72)


@contextlib.contextmanager
def chains_everywhere(suits=lambda tiling: True, room=None, most_cycles=None):
    """Whatever they cost. They get a tiling that `suits` if they have one, and so much `room` on chip."""
    every = costs.Search._all

    def suitable(search):
        layouts = list(every(search))
        return [x for x in layouts if suits(x.tiling)] or layouts

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(finding, "FEWEST_ROWS", 17)
        patch.setattr(costs, "MARGIN", math.inf)
        patch.setattr(costs.Search, "_all", suitable)
        if room:
            patch.setattr(layout, "_room", lambda *_: room)
        if most_cycles:
            patch.setattr("litenn.chains.kernel.MOST_CYCLES", most_cycles)
        yield


def run(function, *arguments, joins_rows=True):
    """Its results under `jit`, and the text of its chains."""
    device = nn.devices.get_current()
    nn.seed(0)
    with pytest.MonkeyPatch.context() as patch, nn.profile() as profile:
        patch.setattr(device, "traits", device.traits._replace(joins_rows=joins_rows))
        results = [x.numpy() for x in nn.jit(function)(*arguments)]
    return results, [x.source for x in profile.kernels if x.name.startswith(("chain_of", "scan_of"))]


def to_order(order, loss, weights):
    """The loss, its gradients and, for order 2, those of their length."""
    grads = nn.grad(loss, weights, create_graph=order > 1) if order else []
    if order > 1:
        grads = [*grads, *nn.grad(sum(nn.square(x).sum() for x in grads), weights)]
    return [x.detach() for x in (loss, *grads)]


class Net:
    """Layers that keep the rows apart, and now and then one that does not. All are smooth."""

    def __init__(self, rng, width, depth, last=None, mixes_rows=False):
        self.rng, self.weights, self.layers = rng, [], []
        kinds = [getattr(self, name) for name in dir(self) if name.startswith("_with_")]
        for _ in range(depth):
            width = self._dense(width)
            for _ in range(rng.integers(3)):
                width = kinds[rng.integers(len(kinds))](width) or width
            if mixes_rows and rng.random() < 0.15:
                self.layers.append(lambda x: x - x.mean(0) + nn.flip(x, 0))
        self.width = self._dense(width, last)

    def __call__(self, x):
        for layer in self.layers:
            x = layer(x)
        return x

    def weight(self, *shape):
        values = self.rng.standard_normal(shape, np.float32) / math.sqrt(shape[-1])
        self.weights.append(nn.tensor(values, requires_grad=True))
        return self.weights[-1]

    def _dense(self, width, out=None):
        out = out or int(self.rng.choice(WIDTHS))
        weight, bias, way = self.weight(out, width), self.weight(out), self.rng.integers(3)
        ways = (
            lambda x: nn.dense(x, weight, bias),
            lambda x: x @ (2 * weight).T,
            lambda x: nn.dense(x, nn.flip(weight, 1)) - bias,
        )
        self.layers += [ways[way], (nn.tanh, nn.gelu, nn.sigmoid, nn.softplus)[self.rng.integers(4)]]
        return out

    def _with_norm(self, width):
        gamma, beta = self.weight(width), self.weight(width)
        self.layers.append(lambda x: nn.layer_norm(x, gamma, beta, 0.1) + nn.rms_norm(x, eps=0.1))

    def _with_softmax(self, width):
        self.layers.append(lambda x: x + nn.softmax(x) * nn.log_softmax(x))

    def _with_skip(self, width):
        weight = self.weight(width, width)
        self.layers.append(lambda x: x + nn.sin(nn.dense(nn.dense(x, weight), weight.T)))

    def _with_gate(self, width):
        half = width // 2
        self.layers += [lambda x: x[..., :half] * nn.sigmoid(x[..., -half:])] * bool(half)
        return half

    def _with_join(self, width):
        self.layers.append(lambda x: nn.concat([x, nn.flip(x, -1)[..., ::2], x.sum(-1, keepdims=True)], -1))
        return width + (width + 1) // 2 + 1

    def _with_heads(self, width):
        """Each row becomes several lines."""
        if width % 4 == 0:
            weight = self.weight(5, width // 4)

            def layer(x):
                heads = nn.dense(x.reshape(*x.shape[:-1], 4, -1), weight)
                return (heads * nn.softmax(heads, -2)).swapaxes(-1, -2).reshape(*x.shape[:-1], 20)

            self.layers.append(layer)
            return 20
        return width

    def _with_dropout(self, width):
        self.layers.append(lambda x: nn.dropout(x, 0.25) + 0.1 * nn.randn(x.shape))

    def _with_lookup(self, width):
        table = self.weight(7, width)
        self.layers.append(lambda x: x + table[nn.randint(0, 7, x.shape[:-1])])

    def _with_scale(self, width):
        scale = self.weight(1)
        self.layers.append(lambda x: nn.where(nn.arange(width) % 3 == 0, x * scale, x))


def random_chain(seed, order):
    """A function, and its arguments."""
    rng = np.random.default_rng(seed)
    width, batch = int(rng.choice(WIDTHS)), [(73,), (128,), (7, 19), (301,)][rng.integers(4)]
    net, way = Net(rng, width, rng.integers(1, 4), mixes_rows=True), int(rng.integers(3))

    def function(x, labels):
        y = net(x)
        loss = nn.cross_entropy(y.reshape(-1, net.width), labels.flatten(0)) if way else nn.square(y).mean()
        return [y.detach(), *to_order(order, loss, [*net.weights, *[x] * (way == 1)])]

    x = nn.tensor(rng.standard_normal((*batch, width), np.float32), requires_grad=True)
    return function, (x, nn.tensor(rng.integers(net.width, size=batch)))


def random_ensemble(seed, order):
    rng = np.random.default_rng(seed)
    sizes = [int(x) for x in rng.choice(WIDTHS[1:], 3)]
    nn.seed(seed)
    model = nn.Ensemble(
        [
            nn.Sequential(nn.Dense(*sizes[:2]), nn.LayerNorm(sizes[1]), nn.tanh, nn.Dense(*sizes[1:]))
            for _ in range(3)
        ]
    )
    is_shared, shared = rng.random() < 0.5, Net(rng, sizes[2], 0)

    def function(x):
        loss = nn.square(shared(model(x[0]) if is_shared else model.each(x))).mean((1, 2))
        return [loss.detach(), *to_order(order, loss.sum(), [*model.trainables(), *shared.weights])]

    return function, (nn.tensor(rng.standard_normal((3, int(rng.choice([75, 96])), sizes[0]), np.float32)),)


def random_scan(seed, order):
    rng = np.random.default_rng(seed)
    width, batch = int(rng.choice(WIDTHS)), [(), (1,), (5,), (16,), (3, 7), (150,)][rng.integers(6)]
    net = Net(rng, width, rng.integers(2), last=width) if rng.random() < 0.7 else None
    reverse, maps = rng.random() < 0.5, len(batch) > 1 and rng.random() < 0.7
    decay = nn.tensor(rng.random(width, np.float32), requires_grad=True)

    def step(carry, x):
        (h, total, count), (given, dt) = carry, x
        h = h + dt * nn.sigmoid(given[..., :width]) * (
            (net(h) if net else decay * nn.cos(h)) - given[..., width:]
        )
        return (h, total + nn.tanh(h) * count, count + 1), h * total

    def walk(first, xs, dts):
        (h, total, _), ys = nn.scan(
            step, (first, 0 * first, nn.zeros(first.shape, "int32")), (xs, dts), reverse
        )
        return h + total, ys

    def function(first, xs, dts):
        last, ys = (nn.vmap(walk, (0, 1, None)) if maps else walk)(first, xs, dts)
        weights = [first, xs, *(net.weights if net else [decay])]
        return [ys.detach(), *to_order(order, nn.square(ys).mean() + last.mean(), weights)]

    length = int(rng.choice([1, 2, 5, 19]))
    first, xs = (rng.standard_normal(x, np.float32) for x in ((*batch, width), (length, *batch, 2 * width)))
    dts = nn.tensor(rng.random(length, np.float32) / length)
    return function, (nn.tensor(first, requires_grad=True), nn.tensor(xs, requires_grad=True), dts)


KINDS = {"chain": random_chain, "ensemble": random_ensemble, "scan": random_scan}


def errors(found, expected):
    """Relative to each result, or to a thousandth of the largest, as some gradients cancel."""
    sizes = [np.abs(x).max() for x in expected]
    return [
        np.abs(a - b).max() / max(size, 1e-3 * max(sizes))
        for a, b, size in zip(found, expected, sizes, strict=True)
    ]
