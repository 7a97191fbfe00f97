"""Real weights from the Hugging Face hub, against the runtimes that they were published for."""

import fine_tune
import numpy as np
import pytest
import resnet
from checks import assert_close, normal
from onnx_checks import assert_file_gives, run_file

import litenn as nn

pytestmark = pytest.mark.slow


def download(model, file):
    from huggingface_hub import hf_hub_download

    return hf_hub_download(model, file)


def resnet18_in_pytorch(weights, x):
    from torch.nn import functional

    def layer(x, conv, norm, stride=1):
        kernel = weights[f"{conv}.weight"]
        x = functional.conv2d(x, kernel, stride=stride, padding=kernel.shape[-1] // 2)
        parts = ("running_mean", "running_var", "weight", "bias")
        return functional.batch_norm(x, *(weights[f"{norm}.{part}"] for part in parts))

    x = functional.max_pool2d(layer(x, "conv1", "bn1", 2).relu(), 3, 2, 1)
    for block in (f"layer{stage}.{place}" for stage in (1, 2, 3, 4) for place in (0, 1)):
        shrinks = f"{block}.downsample.0.weight" in weights
        y = layer(x, f"{block}.conv1", f"{block}.bn1", 1 + shrinks).relu()
        x = layer(x, f"{block}.downsample.0", f"{block}.downsample.1", 2) if shrinks else x
        x = (x + layer(y, f"{block}.conv2", f"{block}.bn2")).relu()
    return functional.linear(x.mean((2, 3)), weights["fc.weight"], weights["fc.bias"])


def test_resnet18_matches_pytorch_and_so_does_its_export(tmp_path):
    import torch
    from safetensors.torch import load_file

    path, images = download(fine_tune.PUBLISHED, "model.safetensors"), abs(normal(2, 3, 224, 224)) % 1
    scaled = torch.tensor((images - resnet.MEAN) / resnet.DEVIATION).float()
    expected = resnet18_in_pytorch(load_file(path), scaled).numpy()
    model = fine_tune.pretrained(path)
    assert_close(nn.jit(model)(images), expected, 1e-5)
    nn.onnx.export(model, (images[:1],), tmp_path / "resnet.onnx")
    assert_file_gives(tmp_path / "resnet.onnx", images, expected, 1e-5)


def test_minilm_matches_onnxruntime_and_can_be_fine_tuned():
    path = download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    ids = np.array([[101, 1996, 4937, 2938, 2006, 1996, 13523, 102], [101, 7592, 2088, 102, 0, 0, 0, 0]])
    inputs = ids, (ids > 0).astype(np.int64), np.zeros_like(ids)
    model = nn.onnx.load(path)
    assert_close(nn.jit(model)(*inputs), run_file(path, *inputs)[0], 1e-5)
    shorter = [x[1:, :5] for x in inputs]
    assert_close(model(*shorter), run_file(path, *shorter)[0], 1e-5)

    optimizer = nn.optim.Adam(model.trainables(), lr=1e-5)

    @nn.jit
    def step(*inputs):
        optimizer.zero_grad()
        loss = nn.mse_loss(*model(*inputs)[:, 0])  # bring the two sentences together
        loss.backward()
        optimizer.step()
        return loss

    losses = [step(*inputs).item() for _ in range(4)]
    assert losses == sorted(losses, reverse=True) and losses[-1] < 0.8 * losses[0]
    assert all(x.grad is not None for x in model.trainables())
