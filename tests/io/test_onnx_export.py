import math
import subprocess
import sys

import numpy as np
import onnx
import pytest
from checks import assert_close, counting, integers, normal
from onnx_checks import assert_file_gives, leaves, run_file
from op_table import custom
from test_ops import CASES

import litenn as nn
from litenn.compiler.target import Target
from litenn.ops.matrix_units import working_units


@pytest.fixture
def path(tmp_path):
    return tmp_path / "mon modèle.onnx"


# Users' kernels, eigh, lgamma and a dropout's mask from a seed are refused.
EXPORTABLE = [row for row in CASES if not row.name.startswith(("CLKernel", "dropout", "eigh", "lgamma"))]


@pytest.mark.parametrize("row", EXPORTABLE, ids=lambda row: row.name)
def test_each_op(row, path):
    nn.onnx.export(row.function, row.inputs, path, batch_axes=[None] * len(row.inputs))
    wide = [x.astype(np.float64) if x.dtype == np.float32 else x for x in row.inputs]
    assert_file_gives(path, [np.asarray(x) for x in row.inputs], row.reference(*wide))


def test_an_op_that_becomes_a_scan_frees_no_further_axis(path):
    weight = nn.tensor(normal(3, 3) + 3 * np.eye(3))
    nn.onnx.export(lambda x: nn.cumprod(x @ nn.linalg.inv(weight), 2), (normal(5, 4, 3),), path)
    sizes = onnx.load(path).graph.input[0].type.tensor_type.shape.dim
    assert [each.dim_value for each in sizes] == [0, 4, 3]  # a free one has none


def gated(lib, x):
    x[:, ::2] = -x[:, :2]
    x[lib.arange(len(x)), 1] = x[::-1, 0]
    return x


# Each takes litenn or NumPy, and x of shape (B, 3). The export sees one batch size, and the file gets others.
FOLLOWING_THE_BATCH = {
    "reshape": lambda lib, x: x.reshape(x.shape[0], 1, 3).T.reshape(3 * len(x)),
    "two free sizes": lambda lib, x: (x @ x.T).reshape(len(x) * len(x)).reshape(len(x), len(x)),
    "slices": lambda lib, x: lib.concat([x[1:] - x[:-1], x[::-1], x[-1:], lib.roll(x, 1, 0)]),
    "numbers": lambda lib, x: x.sum(0) / len(x) + x.mean() * (1 / len(x)) + x.var(0, ddof=1) * 0.3 * len(x),
    "sources": lambda lib, x: (lib.zeros((len(x), 1)) + lib.eye(len(x)) * lib.arange(len(x))) @ x,
    "arrays": lambda lib, x: x[lib.arange(len(x)), x.argmax(1)] + lib.ones((2, len(x)), "float32"),
    "writes": lambda lib, x: gated(lib, x + 0),
    "tile and pad": lambda lib, x: lib.pad(lib.tile(x, (2, 1)), 1, "edge"),
}


@pytest.mark.parametrize("name", FOLLOWING_THE_BATCH)
@pytest.mark.parametrize("example", [2, 3])
def test_sizes_follow_the_batch(name, example, path):
    function = FOLLOWING_THE_BATCH[name]
    nn.onnx.export(lambda x: function(nn, x), (normal(example, 3),), path)
    for size in (2, 3, 8):
        assert_file_gives(path, normal(size, 3), function(np, normal(size, 3)))


@pytest.mark.parametrize("example", [1, 3])
def test_a_model_that_treats_a_batch_of_one_apart(example, path):
    def centred(x):
        return x - x.mean(0) if len(x) > 1 else x * 1

    nn.onnx.export(centred, (normal(example, 2),), path)
    for size in (1, 2, 7):
        assert_file_gives(path, normal(size, 2), centred(normal(size, 2)))


@pytest.mark.parametrize("layer", [nn.Dense, nn.LSTM, nn.SRU])
def test_other_models_need_no_branch_for_it(layer, path):
    nn.onnx.export(layer(4, 4), (normal(3, 2, 4),), path)
    assert "If" not in {node.op_type for node in onnx.load(path).graph.node}


class Cyclic(nn.Module):
    def __init__(self):
        self.conv, self.norm, self.snake = nn.Conv2D(1, 2, 3), nn.BatchNorm2D(2), nn.Snake(2, 0.7, "std")
        self.head = nn.Sequential(nn.Dropout(0.5), nn.Dense(32, 3), nn.cyclic_roll, nn.cyclic_pool)
        self.norm.running_mean.assign([0.5, -1])

    def forward(self, x):
        maps = nn.max_pool2d(self.snake(self.norm(self.conv(nn.cyclic_slice(x)))))
        return self.head(nn.cyclic_convroll(maps).reshape(maps.shape[0], -1))


class Tagger(nn.Module):
    """The batch comes first, and a mask has the size of the example's batch by chance."""

    def __init__(self):
        self.words, self.attention = nn.Embedding(7, 4), nn.MultiHeadAttention(4, 2)
        self.norm = nn.LayerNorm(4)

    def forward(self, ids, mask):
        states = self.norm(self.attention(self.words(ids), mask=mask, causal=True))
        return {"states": states, "best": states.argmax(-1)}


def sequences(batch, steps):
    return (normal(steps, batch, 4),)


MODELS = {
    "cyclic": (Cyclic, lambda batch, steps: (normal(batch, 1, 4, 4),)),
    "tagger": (Tagger, lambda batch, steps: (integers(batch, 3).astype(np.int64), normal(3, 3) > -1)),
    "LSTM": (
        lambda: nn.LSTM(4, 3, 2, bidirectional=True),
        lambda batch, steps: (normal(steps, batch, 4), (normal(4, batch, 3), normal(4, batch, 3, seed=1))),
    ),
    "GRU": (lambda: nn.GRU(4, 3), sequences),
    "SRU": (
        lambda: nn.SRU(4, 3, dropout=0.5, bidirectional=True),
        lambda batch, steps: (normal(steps, batch, 4), None, True, integers(batch, high=steps + 1)),
    ),
}


@pytest.mark.parametrize("name", MODELS)
def test_models_match_at_other_sizes(name, path, device):
    working_units(Target(device, device.traits), "bf16")  # the first to ask launches a probe
    make, inputs = MODELS[name]
    model = make()
    with counting() as counts:
        nn.onnx.export(model, inputs(3, 3), path)
    assert counts.launches == 0 and model.is_training()
    model.set_training(False)
    given = inputs(5, 2)
    arrays, expected = [x for x in leaves(given) if isinstance(x, np.ndarray)], leaves(nn.jit(model)(*given))
    assert_file_gives(path, arrays, expected)
    assert len(run_file(path, *(x for x in leaves(inputs(1, 4)) if isinstance(x, np.ndarray)))) == len(
        expected
    )


def test_a_plain_net_gives_a_plain_graph(path):
    model = nn.Sequential(
        nn.Conv2D(1, 2, 3, use_bias=False), nn.BatchNorm2D(2), nn.relu, nn.flatten, nn.Dense(8, 3)
    )
    nn.onnx.export(nn.jit(model), nn.zeros((1, 1, 2, 2)), path)
    graph = onnx.load(path).graph
    assert [node.op_type for node in graph.node] == [
        "Conv",
        "BatchNormalization",
        "Relu",
        "Reshape",
        "Gemm",
        "Identity",
    ]
    assert set(model.state()) <= {each.name for each in graph.initializer}
    assert [size.dim_param or size.dim_value for size in graph.output[0].type.tensor_type.shape.dim] == [
        "batch",
        3,
    ]


def test_a_batch_that_must_be_a_multiple_is_checked_by_the_file(path):
    nn.onnx.export(nn.cyclic_pool, (normal(4, 3),), path)
    assert_file_gives(path, normal(20, 3), nn.cyclic_pool(normal(20, 3)))
    with pytest.raises(Exception, match="out of data bounds"):
        run_file(path, normal(6, 3))


@pytest.mark.parametrize(
    "model",
    [
        lambda x: x * (2 if 16 <= len(x) <= 48 else 1),
        lambda x: x * (2 if len(x) % 3 == 0 else 1),
        lambda x: x * (2 if len(x) == 1234 else 1),
        lambda x: x * (2 if 1 / len(x) < 0.03 else 1),
        lambda x: x[:100] + 1,
        lambda x: x[: len(x) // 2 + 1],
        lambda x: x / len(x) ** 0.5 + math.ceil(len(x) / 7),
        lambda x: x.var(0, ddof=1) if len(x) > 1 else x[0],
    ],
)
@pytest.mark.parametrize("example", [1, 8])
def test_the_file_is_right_at_every_size_whatever_python_does_with_it(model, example, path):
    nn.onnx.export(model, (normal(example, 3),), path)
    for size in (1, 2, 8, 15, 16, 32, 33, 34, 48, 49, 99, 100, 101, 1234):
        assert_file_gives(path, normal(size, 3), model(nn.tensor(normal(size, 3))))


def test_the_batch_axis_can_be_chosen(path):
    nn.onnx.export(lambda x, y: x.sum(0) * y, (normal(3, 3), normal(3)), path, batch_axes=[1, 0])
    assert_file_gives(path, (normal(3, 7), normal(7)), normal(3, 7).sum(0) * normal(7))


class Branching(nn.Module):
    """Its file has a loop within an `If`. It returns an input, and one tensor twice."""

    def __init__(self):
        self.scale, self.scale_ = nn.tensor(normal(3)), nn.tensor(normal(3, seed=1))

    def forward(self, x, y):
        _, totals = nn.scan(lambda total, row: (total * self.scale + row + y,) * 2, self.scale_, x)
        result = totals if len(x) > 2 else -totals
        return y, result, result


@pytest.mark.parametrize(
    ("inputs", "outputs"),
    [
        (["größe {0}", "a/b:0"], ("%s", " ", "/Mul_0")),
        (["input_1", "input_0"], ["output_2", "scale", "scale__"]),
        (["scale", "output_1"], None),
        (None, ["input_0", "/then_branch/output_0", "/constant_0"]),
    ],
)
def test_inputs_and_outputs_take_any_names(inputs, outputs, path):
    model = Branching()
    nn.onnx.export(model, (normal(4, 3), normal(3)), path, [0, None], inputs, outputs)
    graph = onnx.load(path).graph
    for ports, names in ((graph.input, inputs), (graph.output, outputs)):
        assert names is None or [port.name for port in ports] == list(names)
    for arrays in ((normal(size, 3), normal(3, seed=2)) for size in (2, 5)):
        assert_file_gives(path, arrays, model(*map(nn.tensor, arrays)))


@pytest.mark.parametrize(
    ("inputs", "outputs", "error", "message"),
    [
        (["a"], None, ValueError, "input_names must list a name for each of 2 inputs"),
        (None, ["a", "b"], ValueError, "output_names must list a name for each of 1 outputs"),
        (["a", ""], None, ValueError, "input_names must list a name"),
        (["a", "a"], None, ValueError, "'a' repeats"),
        (["a", "b"], ["b"], ValueError, "'b' repeats"),
        ("ab", None, TypeError, "input_names must be a list of strings"),
        (None, [0], TypeError, "output_names must be a list of strings"),
    ],
)
def test_bad_names_are_refused(inputs, outputs, error, message, path):
    with pytest.raises(error, match=message):
        nn.onnx.export(nn.maximum, (normal(2), normal(2)), path, input_names=inputs, output_names=outputs)
    assert not path.exists()


def test_gradients_and_random_numbers_inside_a_model(path):
    def model(x):
        x = nn.tensor(x, requires_grad=True)
        return (
            *nn.grad(nn.tanh(x[:, 1:] @ normal(2, 4)).sum(), [x]),
            nn.randn(x.shape),
            nn.randint(2, 5, len(x)),
        )

    nn.onnx.export(model, (normal(2, 3),), path)
    x = normal(2000, 3)
    slopes, noise, draws = run_file(path, x)
    assert_close(
        slopes, np.pad((1 - np.tanh(x[:, 1:] @ normal(2, 4)) ** 2) @ normal(2, 4).T, [(0, 0), (1, 0)])
    )
    assert abs(noise.mean()) < 0.1 and abs(noise.std() - 1) < 0.1 and set(draws) == {2, 3, 4}


def test_draws_of_classes_and_orders(path):
    nn.onnx.export(lambda x: (nn.categorical(x), nn.permutation(len(x))), (normal(2, 3),), path)
    classes, order = run_file(path, np.tile(np.float32([0, -np.inf, np.log(3)]), (2000, 1)))
    assert set(classes) == {0, 2} and abs(classes.mean() - 1.5) < 0.1
    assert sorted(order) == list(range(2000)) and abs((np.diff(order) > 0).mean() - 0.5) < 0.1


def test_signals_and_sorts_follow_the_batch(path):
    def model(x):
        return nn.istft(nn.stft(x, 6, 2), 6, 2), nn.sort(x, 0), nn.scatter_add(x, nn.argsort(x), x)

    nn.onnx.export(model, (normal(2, 12),), path)
    for x in (normal(1, 12), normal(5, 12)):
        assert_file_gives(path, x, (x, np.sort(x, 0), x + np.take_along_axis(x, x.argsort().argsort(), 1)))


class Noisy(nn.Module):
    def forward(self, x):
        return x + nn.randn(x.shape) if self.is_training() else x


def in_a_function(module):
    return lambda x: 2 * module(x)


def test_a_function_may_call_modules_that_are_switched_to_inference(path):
    model = nn.Sequential(nn.Dropout(0.5), Noisy())
    model.set_training(False)
    nn.onnx.export(in_a_function(model), (normal(2, 3),), path)
    assert_file_gives(path, normal(4, 3), 2 * normal(4, 3))


class Counter(nn.Module):
    def __init__(self):
        self.calls = nn.Tensor(())

    def forward(self, x):
        return x * self.calls.assign(self.calls + 1)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: custom.mirror_op, "the kernel 'mirror'"),
        (lambda: lambda x: custom.cube(x), r"the kernel 'elementwise at .*test_onnx_export.py:\d+"),
        (lambda: lambda x: x if x.sum() > 0 else -x, "read a tensor's values"),
        (lambda: lambda x: nn.stack([row * 2 for row in x]), r"Python loop.*batch_axes=\[None\]"),
        (lambda: lambda x: x.reshape(2, 3), "cannot stay free.*do not fill"),
        (lambda: lambda x: x + np.arange(len(x))[:, None], "cannot stay free.*NumPy array"),
        (lambda: lambda x: x / (len(x) << 1), "no counterpart of `lshift`"),
        (lambda: lambda x: len(x), "must return tensors"),
        (lambda: nn.Dense(4, 2), "dense: the last axis"),
        (lambda: lambda x: nn.dropout(x, 0.5, seed=1), "dropout with a seed"),
        (lambda: nn.lgamma, "no counterpart of lgamma"),
        (Counter, "changes calls"),
        (
            lambda: in_a_function(nn.Dropout(0.5)),
            r"a Dropout that is in training mode.*set_training\(False\)",
        ),
        (lambda: in_a_function(nn.BatchNorm1D(3)), r"changes a tensor.*set_training\(False\)"),
        (lambda: nn.Sequential(in_a_function(Noisy())), "a Noisy that is in training mode"),
    ],
)
def test_refusals_name_the_cause_and_keep_the_old_file(make, message, path):
    path.write_text("old")
    with pytest.raises(ValueError, match=message):
        nn.onnx.export(make(), (normal(2, 3),), path)
    assert path.read_text() == "old"
    assert_close(nn.tensor([1.0]), [1.0])


def test_without_the_library_the_extra_is_named():
    code = "import sys; sys.modules['onnx'] = None; import litenn; litenn.onnx.load('x')"
    assert (
        "its extra `onnx`"
        in subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
    )
