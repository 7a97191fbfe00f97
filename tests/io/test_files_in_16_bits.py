"""safetensors, checkpoints, PyTorch's weights and ONNX."""

import numpy as np
import onnx
import pytest
from checks import assert_close, normal
from narrow import EPSILON, all_values, as_tensors, assert_near, assert_same_bits, each_type, rounded, wide
from onnx_checks import leaves, run_file
from test_onnx_export import EXPORTABLE

import litenn as nn


@pytest.fixture
def path(tmp_path):
    return tmp_path / "file"


def small_net():
    return nn.Sequential(nn.Dense(3, 4), nn.BatchNorm1D(4), nn.relu, nn.Dense(4, 2))


@each_type
def test_a_file_keeps_the_type(dtype, path):
    values = all_values(dtype).reshape(256, 256)
    x = nn.tensor(values, dtype)
    nn.save(path, {"x": x, "view": x[:3].T, "number": x[60, 1], "empty": x[:0]})
    expected = {"x": values, "view": values[:3].T, "number": values[60, 1], "empty": values[:0]}
    for name, array in expected.items():
        assert_same_bits(nn.load(path, widen=False)[name], array)
        assert_same_bits(nn.load(path)[name], wide(array))


@each_type
def test_a_run_resumes_to_the_same_bits(dtype, path):
    def start():
        model = small_net().astype(dtype)
        return model, nn.optim.Adam(model.trainables(), lr=1e-4)

    def train(model, optimizer):
        for _ in range(3):
            optimizer.zero_grad()
            nn.mse_loss(model(nn.tensor(normal(5, 3), dtype)), normal(5, 2)).backward()
            optimizer.step()
        return model.state() | optimizer.state()

    unbroken, resumed = start(), start()
    train(*unbroken)
    nn.save_checkpoint(path, *unbroken)
    nn.load_checkpoint(path, *resumed)
    assert nn.load(path, widen=False)["model.0.weight"].dtype == dtype
    for x, expected in zip(train(*resumed).values(), train(*unbroken).values(), strict=True):
        assert_same_bits(x, expected)


@each_type
def test_weights_are_loaded_in_the_models_type(dtype):
    source, narrow, plain = (nn.MultiHeadAttention(4, 2) for _ in range(3))
    nn.interop.load_torch_weights(narrow.astype(dtype), nn.interop.torch_weights(source))
    weights = nn.interop.torch_weights(narrow)
    assert {x.dtype.name for x in weights.values()} == {dtype}
    nn.interop.load_torch_weights(plain, weights)
    assert_same_bits(plain.key.weight, rounded(source.key.weight, dtype))


@pytest.mark.peer
@each_type
def test_pytorch_reads_and_writes_the_same_bits(dtype, path):
    import safetensors.torch
    import torch

    theirs, ours = torch.nn.Linear(30, 20).to(getattr(torch, dtype)), nn.Dense(30, 20).astype(dtype)
    nn.interop.load_torch_weights(ours, theirs.state_dict())
    nn.save(path, ours.state())
    torch.testing.assert_close(safetensors.torch.load_file(path), dict(theirs.state_dict()), rtol=0, atol=0)


@each_type
@pytest.mark.parametrize(
    "make",
    [
        small_net,
        pytest.param(lambda: nn.LSTM(3, 2), marks=pytest.mark.slow),
        pytest.param(lambda: nn.SRU(3, 2, 1), marks=pytest.mark.slow),
    ],
)
def test_an_exported_model_keeps_its_type(make, dtype, path):
    model, x = make().astype(dtype), nn.tensor(normal(6, 3), dtype)
    model.set_training(False)
    nn.onnx.export(model, [x[:2]], path)
    onnx.checker.check_model(path, full_check=True)
    graph, code = onnx.load(path).graph, onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    assert {port.type.tensor_type.elem_type for port in (*graph.input, *graph.output)} == {code}
    assert {each.data_type for each in graph.initializer if "weight" in each.name} == {code}
    imported = nn.onnx.load(path)
    assert leaves(imported(x))[0].dtype == "float32"
    runs = [imported.astype(dtype)(x), *([run_file(path, x.numpy())] if dtype == "float16" else [])]
    for results in runs:
        for result, expected in zip(leaves(results), leaves(model(x)), strict=True):
            assert_near(result, expected, dtype)


@each_type
def test_an_imported_model_trains_in_16_bits(dtype, path):
    nn.onnx.export(small_net(), [normal(2, 3)], path)
    model, x = nn.onnx.load(path).astype(dtype), nn.tensor(normal(6, 3), dtype)
    assert model.state()["1.running_var"].dtype == "float32"
    twin = nn.onnx.load(path)
    twin.load_state(model.state())
    for each in (model, twin):
        each(x).sum().backward()
    for weight, wanted in zip(model.trainables(), twin.trainables(), strict=True):
        assert_near(weight.grad, wanted.grad, dtype)


@pytest.mark.slow
@each_type
@pytest.mark.parametrize("row", EXPORTABLE, ids=lambda row: row.name)
@pytest.mark.sweep(12)
def test_each_op_runs_in_onnxruntime(row, dtype, path):
    def function(*given):
        """With float32 at its ends, as onnxruntime takes and gives no array of bfloat16."""
        results = leaves(row.function(*(x.astype(dtype) if x.dtype == "float32" else x for x in given)))
        return [y.astype("float32") if y.dtype == dtype else y for y in results]

    xs = [x.astype(array.dtype) for x, array in zip(as_tensors(row.inputs, dtype), row.inputs)]
    nn.onnx.export(function, xs, path, batch_axes=[None] * len(xs))
    onnx.checker.check_model(path, full_check=True)
    for result, expected in zip(run_file(path, *(x.numpy() for x in xs)), function(*xs), strict=True):
        assert_close(result, expected, 4 * EPSILON[dtype])
