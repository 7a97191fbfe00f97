"""Once a size has varied, one recording serves its whole class, and gives what the plain function gives."""

import gc
import tracemalloc

import emitted
import numpy as np
import pytest
from checks import assert_close, counting, integers, normal
from emitted import dry_run
from onnx_checks import assert_file_gives, leaves
from test_new_shapes import Texts, bits, image_net
from test_ops import CASES

import litenn as nn
from litenn.core.jit.invocation import Invocation


@pytest.fixture
def traces(monkeypatch):
    """Fills with the sizes of each call that runs a jitted function's Python."""
    found, run = [], Invocation.run
    monkeypatch.setattr(Invocation, "run", lambda call, *more: found.append(call.sizes) or run(call, *more))
    return found


def both_passes(function, *arrays):
    """NumPy's ones would pin the sizes."""
    return emitted.both_passes(function, *arrays, ones=nn.ones)


def training_step(model):
    optimizer = nn.optim.Adam(model.trainables())

    def step(labels, *inputs):
        optimizer.zero_grad()
        nn.cross_entropy(model(*inputs), labels).backward()
        optimizer.step()

    return nn.jit(step)


class GraphNet(nn.Module):
    def __init__(self):
        self.message, self.head = nn.Dense(8, 8), nn.Dense(8, 3)

    def forward(self, x, sources, targets):
        messages = nn.relu(self.message(x[sources]))
        return self.head(nn.scatter_add(nn.zeros((len(x), 8)), targets[:, None], messages, 0))


@pytest.mark.parametrize("style", ["cpu", "gpu"])
@pytest.mark.parametrize("kind", ["attention", "convolution", "gru", "lstm", "sru"])
def test_a_third_length_runs_no_python(kind, style, traces):
    with dry_run(style):
        step = training_step(Texts(kind))
        for length in (44, 49, 47, 55, 45, 50):
            step(integers(6, high=3), integers(6, length, high=50))
    assert len(traces) == 2


@pytest.mark.parametrize("style", ["cpu", "gpu"])
def test_a_graph_net_and_a_conv_net_need_few_recordings(style, traces, rng):
    with dry_run(style):
        step = training_step(GraphNet())
        for nodes, edges in rng.integers((550, 2200), (750, 3000), (40, 2)).tolist():
            step(integers(nodes, high=3), normal(nodes, 8), *integers(2, edges, high=nodes))
        assert len(traces) <= 4
        traces.clear()
        step = training_step(image_net())
        for count in range(35, 48):
            step(integers(count, high=3), normal(count, 2, 16, 16))
        assert len(traces) <= (2 if style == "cpu" else 8)


def test_sizes_in_formulas_and_results_need_no_recording(traces):
    def function(x, count):
        return x[:count].sum() / len(x) + nn.arange(count) * (1 / count), {
            "rows": len(x) * 2,
            "shape": x.shape,
        }

    jitted = nn.jit(function)
    for size, count in ((15, 9), (19, 11), (22, 13), (17, 10)):
        x = nn.tensor(normal(size))
        (result, sizes), (expected, expected_sizes) = jitted(x, count), function(x, count)
        assert_close(result, expected)
        assert sizes == expected_sizes and type(sizes["shape"][0]) is int
    assert len(traces) == 2


def test_errors_name_the_sizes_of_their_own_call():
    add, pick = nn.jit(lambda x, y: x + y), nn.jit(lambda x, at: x[at])
    for size in (3, 4, 5):
        add(nn.zeros(size), nn.zeros(size)), pick(nn.zeros(size), np.int32([2]))
    with pytest.raises(ValueError, match=r"\(6,\) and \(7,\)"):
        add(nn.zeros(6), nn.zeros(7))
    with pytest.raises(IndexError, match="9 is out of range for size 8"):
        pick(nn.zeros(8), np.int32([9])).numpy()


def test_gradients_of_arguments_have_their_own_sizes():
    step = nn.jit(lambda x: nn.square(x).sum().backward())
    xs = [nn.tensor(normal(size, 2), requires_grad=True) for size in (3, 5, 7, 4)]
    for x in xs * 2:
        step(x)
    for x in xs:
        assert_close(x.grad, 4 * x.numpy())


# Each takes x of the shape (n, m, 4), and gives such a tensor.
STEPS = [
    lambda x: nn.tanh(x) * len(x) / (1 + x.shape[1]),
    lambda x: x - x.mean(0, keepdims=True),
    lambda x: nn.softmax(x, 1) + x.sum((0, 1)) / max(x.size, 1),
    lambda x: nn.layer_norm(x @ nn.linspace(-1, 1, 16).reshape(4, 4), eps=0.1),
    lambda x: nn.concat([x[len(x) // 2 :], x[: len(x) // 2] * 2]),
    lambda x: nn.pad(x[:, 1:], [(0, 0), (0, min(x.shape[1], 1)), (0, 0)]),
    lambda x: x[::-1, ::-1] + nn.arange(len(x))[:, None, None] / 9,
    lambda x: x.swapaxes(0, 1).reshape(x.shape) * (2 if 16 <= len(x) <= 48 else 1),
    lambda x: nn.cumsum(x, 0) / 8,
    lambda x: nn.attention(x, x, x, causal=True),
    lambda x: x[(nn.arange(len(x)) * 3) % max(len(x), 1)],
    lambda x: x + nn.einsum("nmi,nmj->ij", x, nn.sin(x)).mean(0) / 99,
]
BORDERS = (0, 1, 2, 3, 15, 16, 17, 32, 33, 48, 49, 64, 65, 128, 129)


def random_program(rng):
    steps = [STEPS[at] for at in rng.integers(len(STEPS), size=3)]

    def program(x):
        for step in steps:
            x = step(x)
        return x

    return program


@pytest.mark.parametrize("seed", [0, 1, *(pytest.param(x, marks=pytest.mark.slow) for x in range(2, 42))])
@pytest.mark.sweep(20)
def test_random_programs_agree_between_jit_eager_mode_and_onnxruntime(seed, tmp_path):
    rng = np.random.default_rng(seed)
    program, width = random_program(rng), int(rng.choice([2, 5, 17]))
    jitted = nn.jit(lambda x: both_passes(program, x))
    nn.onnx.export(program, (normal(4, width, 4),), tmp_path / "program.onnx")
    sizes = [(n, width) for n in (*rng.choice(BORDERS, 4), 19, 21)] + rng.choice(BORDERS[:7], (2, 2)).tolist()
    for n, m in sizes:
        x = normal(n, m, 4)
        expected = both_passes(program, x)
        for result, wanted in zip(jitted(x), expected, strict=True):
            assert_close(result, wanted, 3e-4)
        if n and m == width:
            assert_file_gives(tmp_path / "program.onnx", x, expected[0], 3e-4)


def resized(row, extra):
    """More rows for each of its inputs that has as many as the first."""
    count = np.shape(row.inputs[0])[:1] if row.inputs else ()
    return [
        np.resize(x, (len(x) + extra, *x.shape[1:])) if count and np.shape(x)[:1] == count else x
        for x in row.inputs
    ]


@pytest.mark.slow
@pytest.mark.sweep(48)
@pytest.mark.parametrize("precision", ["float32", "mixed"])
@pytest.mark.parametrize("row", CASES, ids=lambda row: row.name)
@pytest.mark.filterwarnings("ignore:the jitted")
def test_each_op_gives_the_same_bits_with_free_sizes(row, precision):
    def outcome(function, extra):
        nn.seed(0)
        try:
            with nn.precision(precision):
                return bits(leaves(function(row.function, *resized(row, extra))))
        except (ValueError, IndexError) as error:
            return repr(error)

    seasoned = nn.jit(both_passes)
    for extra in (0, 36):
        outcome(seasoned, extra)
    assert outcome(seasoned, 40) == outcome(nn.jit(both_passes), 40)


@pytest.mark.many_barriers
@pytest.mark.parametrize("kind", ["attention", "gru"])
@pytest.mark.usefixtures("each_style")
def test_the_same_seed_gives_the_same_bits_whichever_sizes_came_first(kind):
    def gradients(ids):
        return nn.grad(nn.square(nn.dropout(model(ids), 0.2)).mean(), model.trainables())

    def after(*lengths):
        function = nn.jit(gradients)
        for length in lengths:
            nn.seed(0)
            result = function(integers(6, length, high=50))
        return bits(result)

    model = Texts(kind)
    assert after(40) == after(37, 43, 40) == after(45, 40)


@pytest.mark.parametrize(
    "function",
    [
        lambda x, rate: nn.dropout(x, rate),
        lambda x, rate: nn.attention(x, x, x, dropout=rate),
        lambda x, rate: nn.attention(x[:, :4], x, x, dropout=rate),
        lambda x, rate: nn.cross_entropy(x, nn.zeros(x.shape[:2], "int32"), label_smoothing=rate),
        lambda x, rate: nn.cross_entropy(x, nn.softmax(x), label_smoothing=rate),
    ],
)
@pytest.mark.parametrize("wrap", [nn.jit, lambda function: function], ids=["jit", "eager"])
def test_a_new_rate_builds_nothing(function, wrap):
    def run(rate):
        wrap(lambda x: both_passes(lambda x: function(x, rate), x))(normal(2, 16, 8))

    run(0.1)
    with counting() as counts:
        run(0.25), run(0.3)
    assert counts.builds == 0


def test_ten_thousand_shapes_leave_memory_bounded(traces):
    function = nn.jit(lambda x, at: (x * 2)[at])

    def held_after(lengths):
        for length in lengths:
            result = function(np.ones(length, np.float32), np.int32([0, -1]))
        assert result.tolist() == [2, 2]
        gc.collect()
        return tracemalloc.get_traced_memory()[0], nn.memory_stats()

    held_after(range(12_000, 10_000, -1))
    tracemalloc.start()
    try:
        (host, device), (later_host, later_device) = map(held_after, (range(2, 2000), range(2000, 10_000)))
    finally:
        tracemalloc.stop()
    assert len(traces) < 10 and later_host < host + 200_000
    assert later_device.in_use <= device.in_use and later_device.reserved < device.reserved + 2_000_000


def test_the_first_size_keeps_its_own_kernels():
    transposed = nn.jit(lambda x: x.swapaxes(1, 2) * 2)

    def source_at(length):
        with nn.profile() as profile:
            transposed(normal(3, length, 5))
        return profile.kernels[0].source

    own, general = source_at(37), source_at(41)
    assert own != general and (source_at(37), source_at(39)) == (own, source_at(41))


def test_the_hosts_part_of_a_call_gets_its_sizes(capsys):
    @nn.jit
    def draw(x, seed):
        nn.seed(seed)
        nn.debug.print("{} {}", len(x), x.shape)

    for size in (3, 4, 5, 4):
        draw(nn.zeros(size), size + 10)
        found = nn.rand(2)
        nn.seed(size + 10)
        assert_close(found, nn.rand(2))
        assert capsys.readouterr().out == f"{size} ({size},)\n"
