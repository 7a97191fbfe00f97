"""`nn.scan` in ONNX files, run by onnxruntime and by litenn's own import."""

import numpy as np
import onnx
import pytest
from checks import assert_close, integers, normal
from onnx_checks import assert_file_gives, leaves, run_file

import litenn as nn


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.onnx"


class Cell(nn.Module):
    def __init__(self):
        self.mix, self.norm = nn.Dense(7, 4), nn.LayerNorm(4)

    def forward(self, h, xs):
        scale = 1 / len(xs) + h.mean(0)  # from outside the step, and following both free sizes

        def step(h, x):
            h = self.norm(self.mix(nn.concat([h, x], 1)).reshape(len(x), 2, 2).flatten() * scale)
            return h, {"h": h, "best": h.argmax(1)}

        return nn.scan(step, h, xs, reverse=True), self.mix.weight.sum()


def nested(xs, ids):
    table = nn.arange(15.0).reshape(5, 3)

    def outer(carry, item):
        (total, count, gain), (x, id_) = carry, item
        total, _ = nn.scan(
            lambda c, k: (nn.tanh(c + k * gain + nn.embedding(id_, table)), None), total, table
        )
        return (total * x, count + 1, gain), (count, x.astype("float16"), gain)

    return nn.scan(outer, (nn.zeros(xs.shape[1:]), 0, 0.1), (xs, ids))


MODELS = {
    "cell": (Cell, lambda steps, batch: (normal(batch, 4), normal(steps, batch, 3))),
    "nested": (lambda: nested, lambda steps, batch: (normal(steps, batch, 3), integers(steps, batch))),
}


@pytest.mark.parametrize("name", MODELS)
def test_any_length_and_batch(name, path):
    make, inputs = MODELS[name]
    model = make()
    nn.onnx.export(model, inputs(3, 3), path)
    operators = [node.op_type for node in onnx.load(path).graph.node]
    assert operators.count("Scan") == 1 and "If" not in operators
    given = inputs(9, 2)
    expected = leaves(nn.jit(model)(*given))
    assert_file_gives(path, given, expected)
    for result, wanted in zip(nn.jit(nn.onnx.load(path))(*given), expected, strict=True):
        assert_close(result, wanted, 1e-3)
    assert len(run_file(path, *inputs(1, 5))[0]) == 5


def test_each_step_draws_anew(path):
    nn.onnx.export(lambda xs: nn.scan(lambda _, x: (None, nn.rand(8)), None, xs)[1], (normal(3),), path)
    (drawn,) = run_file(path, normal(6))
    assert len(np.unique(drawn, axis=0)) == 6


def test_a_tensor_that_the_step_assigns(path):
    def model(xs):
        total = nn.zeros(())
        nn.scan(lambda _, x: (None, total.assign(total + x)), None, xs)
        return total

    nn.onnx.export(model, (normal(3),), path)
    assert_file_gives(path, normal(6), normal(6).sum())


def imported(path, step):
    text = f"""<ir_version: 8, opset_import: ["" : 18]>
    model (float[2] first, float[2, T] xs) => (float[2] last, float[2, T] ys) {{
        last, ys = Scan <
            num_scan_inputs = 1, scan_input_axes = [-1], scan_output_axes = [1], scan_input_directions = [1],
            body = step (float[2] c, float[2] x) => (float[2] new, float[2] y) {{ {step} y = Neg(new) }}
        > (first, xs)
    }}"""
    onnx.save(onnx.parser.parse_model(text), path)
    return nn.onnx.load(path)


BRANCH = """total = ReduceSum <keepdims = 0> (x)
    zero = Constant <value_float = 0.0> () up = Greater(total, zero)
    new = If (up) <
        then_branch = a () => (float[2] sum) { sum = Add(c, x) },
        else_branch = b () => (float[2] product) { product = Mul(c, x) }
    >"""


@pytest.mark.parametrize("step", ["new = Sub(x, c)", BRANCH], ids=["recorded", "read on the host"])
def test_import_along_other_axes(step, path):
    model, given = imported(path, step), (normal(2), normal(2, 5))
    assert_file_gives(path, given, model(*given))


def test_import_of_no_steps(path):
    last, ys = imported(path, "new = Sub(x, c)")(normal(2), normal(2, 0))
    assert_close(last, normal(2))
    assert ys.shape == (2, 0)
