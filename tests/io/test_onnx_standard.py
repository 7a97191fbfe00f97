"""The ONNX standard's own examples of each operator: a file gives their results, or is refused at load."""

import functools
import re
import warnings

import numpy as np
import onnx
import pytest
from checks import assert_close
from onnx_checks import leaves, run_file

import litenn as nn
from litenn.io.onnx_import.reading import EXPANDED, OLDEST_OPSET
from litenn.io.onnx_import.registry import OPERATORS

pytestmark = pytest.mark.slow

RANDOM = {"RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"}
# The standard has no example of these alone that takes tensors. `test_sequences` has them.
SEQUENCES = {name for name in OPERATORS if re.fullmatch("Sequence.*|ConcatFromSequence", name)}
DOCUMENTED_REFUSALS = r"of type|to=\d+|not a tensor|Optional|training_mode=1|reduction='(mul|mean)'"
# These hold NumPy's random numbers, need float64, or have the form of opset 8.
BEYOND_REACH = r"test_training_dropout(?!_zero)|near_negative_one_float64|test_scan_sum$"
# This one counts the room for a partial window as elements, which onnxruntime and PyTorch do not.
DISPUTED = "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"


@functools.cache
def examples():
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        found = collect_testcases()
    return [
        each for each in found if len(each.model.graph.node) == 1 and not re.search(BEYOND_REACH, each.name)
    ]


def as_array(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def compare(operator, path, as_constants):
    """With its inputs `as_constants`, an example takes the path of shape arithmetic."""
    compared = 0
    for example in examples():
        if example.model.graph.node[0].op_type != operator:
            continue
        model = onnx.ModelProto.FromString(example.model.SerializeToString())
        model.opset_import[0].version = max(model.opset_import[0].version, OLDEST_OPSET)
        inputs, expected = ([as_array(x) for x in leaves(part)] for part in example.data_sets[0])
        if as_constants:
            for port, x in zip(model.graph.input, inputs):
                value = onnx.numpy_helper.from_array(np.asarray(x))
                model.graph.node.insert(0, onnx.helper.make_node("Constant", [], [port.name], value=value))
            del model.graph.input[:], inputs[:]
        onnx.save(model, path)
        try:
            module = nn.onnx.load(path)
        except ValueError as error:
            assert re.search(DOCUMENTED_REFUSALS, str(error))
            continue
        expected = run_file(path, *inputs) if example.name == DISPUTED else expected
        print(example.name)
        for result, wanted in zip(leaves(module(*inputs)), expected, strict=True):
            is_narrow = wanted.dtype.name in ("float16", "bfloat16")
            assert_close(
                result, wanted.astype(np.float32) if is_narrow else wanted, 2e-2 if is_narrow else 1e-3
            )
        compared += 1
    assert compared


@pytest.mark.parametrize("operator", sorted({*OPERATORS, *EXPANDED} - RANDOM - SEQUENCES))
@pytest.mark.sweep(5)
def test_operator(operator, tmp_path):
    compare(operator, tmp_path / "model.onnx", as_constants=False)


@pytest.mark.parametrize("operator", sorted(name for name, each in OPERATORS.items() if each.folds))
def test_operator_on_the_host(operator, tmp_path):
    compare(operator, tmp_path / "model.onnx", as_constants=True)


def load(text, path):
    onnx.save(onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 18]> {text}'), path)
    return nn.onnx.load(path)


def test_sequences(tmp_path):
    text = """net (float[2] x) => (float[3, 2] y, float[2] last, int64 count) <int64 at = {-1}> {
        negative = Neg (x)  none = SequenceEmpty ()  one = SequenceInsert (none, x)
        count = SequenceLength (one)
        two = SequenceConstruct (x, x)  three = SequenceInsert (two, negative, at)
        y = ConcatFromSequence <axis = 0, new_axis = 1> (three)  last = SequenceAt (three, at) }"""
    x, path = np.float32([1, 2]), tmp_path / "model.onnx"
    for result, wanted in zip(load(text, path)(x), run_file(path, x), strict=True):
        assert_close(result, wanted)


def test_random_operators(tmp_path):
    text = """net (float[4000] x) => (float[4000] a, float[4000] b, float[4000] c, float[4000] d) {
        a = RandomNormal <shape = [4000], mean = 3.0, scale = 2.0> ()  b = RandomNormalLike (x)
        c = RandomUniform <shape = [4000], low = 1.0, high = 5.0> ()  d = RandomUniformLike (x) }"""
    draws = np.array(load(text, tmp_path / "model.onnx")(np.zeros(4000)))
    assert_close([draws.mean(1), draws.std(1)], [[3, 0, 3, 0.5], [2, 1, 4 / 12**0.5, 12**-0.5]], 0.03)


def test_a_scatters_maximum_has_a_gradient(tmp_path):
    text = """net (float[2] x, float[4] new) => (float[2] y) <int64[4] at = {0, 0, 0, 1}> {
        y = ScatterElements <reduction = "max"> (x, at, new) }"""
    x, new = (nn.tensor(each, requires_grad=True) for each in ([1.0, 9.0], [5.0, 2.0, 5.0, 3.0]))
    load(text, tmp_path / "model.onnx")(x, new).sum().backward()
    assert_close(nn.concat([x.grad, new.grad]), [0, 1, 0.5, 0, 0.5, 0])
