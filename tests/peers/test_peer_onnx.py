"""Models that PyTorch's two exporters write, against PyTorch itself."""

import warnings

import numpy as np
import pytest
from checks import assert_close, integers, normal
from onnx_checks import leaves

import litenn as nn

pytestmark = pytest.mark.peer


def vision(torch, t, f):
    layers = [
        t.Sequential(t.Conv2d(3, 8, 3, 2, 1), t.BatchNorm2d(8), t.ReLU6(), t.MaxPool2d(3, 2, ceil_mode=True)),
        t.Sequential(
            t.Conv2d(8, 8, 3, padding=2, dilation=2, groups=8, padding_mode="reflect"), t.Hardswish()
        ),
        t.Sequential(t.AdaptiveAvgPool2d(1), t.Conv2d(8, 8, 1), t.Hardsigmoid()),
        t.Sequential(t.ConvTranspose2d(8, 4, 3, 2, 1, 1), t.GroupNorm(2, 4), t.SiLU(), t.PixelShuffle(2)),
    ]

    def forward(x):
        x = layers[1](layers[0](x))
        x = layers[3](x * layers[2](x))
        views = f.interpolate(x, scale_factor=1.5, mode="bilinear"), f.interpolate(x, scale_factor=2)
        return torch.cat([f.avg_pool2d(each, 3, 2, 1).view(x.shape[0], -1) for each in views], 1).softmax(1)

    return layers, forward, lambda batch: normal(batch, 3, 14, 12)


def audio(torch, t, f):
    layers = [
        t.Sequential(t.Conv1d(1, 8, 5, 2), t.InstanceNorm1d(8, affine=True), t.GLU(1), t.PReLU(4)),
        t.LSTM(4, 3, batch_first=True, bidirectional=True),
        t.GRU(6, 4, batch_first=True),
        t.Sequential(t.ConvTranspose1d(4, 2, 4, 2), t.ELU(), t.AvgPool1d(2)),
    ]

    def forward(x):
        states, last = layers[2](layers[1](layers[0](f.pad(x, (2, 0))).transpose(1, 2))[0])
        return layers[3](states.transpose(1, 2)).abs().clamp(min=0.01).log(), last

    return layers, forward, lambda batch: normal(batch, 1, 12)


def transformer(torch, t, f):
    layers = [t.Embedding(11, 8), t.TransformerEncoderLayer(8, 2, 16, activation="gelu", batch_first=True)]
    layers.append(t.Linear(4, 11, bias=False))

    def forward(ids):
        x = layers[1](
            layers[0](ids) + torch.arange(ids.shape[1])[:, None].sin(), src_key_padding_mask=ids == 11
        )
        q, k = x[:, None].chunk(2, -1)
        x = f.scaled_dot_product_attention(torch.cat([-q[..., 2:], q[..., :2]], -1), k, k, is_causal=True)
        scores = torch.einsum("bhtd,vd->btv", x, layers[2].weight).masked_fill(ids[..., None] == 3, -9.0)
        return scores.log_softmax(-1), scores[:, -1].argmax(-1), ids.ne(0).cumsum(1)

    return layers, forward, lambda batch: integers(batch, 5, high=11).astype(np.int64)


@pytest.mark.parametrize(
    ("build", "opset"),
    [(vision, 11), (vision, None), (audio, 12), (audio, None), (transformer, 14), (transformer, None)],
)
def test_outputs_and_gradients_match(build, opset, tmp_path):
    """An opset asks for the TorchScript exporter, and None for the current one."""
    import torch

    torch.manual_seed(0)
    layers, forward, inputs = build(torch, torch.nn, torch.nn.functional)
    theirs = type("Net", (torch.nn.ModuleList,), {"forward": lambda self, x: forward(x)})(layers).eval()
    for each in theirs.parameters():  # an exporter ties those that are equal
        each.data += torch.randn(each.shape) / 10
    old = {"dynamo": False, "opset_version": opset, "input_names": ["x"], "dynamic_axes": {"x": {0: "batch"}}}
    options = old if opset else {"dynamic_shapes": [{0: torch.export.Dim.AUTO}]}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(theirs, (torch.tensor(inputs(2)),), tmp_path / "net.onnx", **options)
    ours, x = nn.onnx.load(tmp_path / "net.onnx"), inputs(3)
    expected = leaves(theirs(torch.tensor(x)))
    weight = normal(*expected[0].shape)
    (expected[0] * torch.tensor(weight)).sum().backward()

    @nn.jit
    def run(x):
        outputs = leaves(ours(x))
        (outputs[0] * weight).sum().backward()
        return outputs

    for result, wanted in zip(run(x), expected, strict=True):
        assert_close(result, wanted.detach().numpy(), 1e-4)
    unchanged = [  # an exporter folds or reorders the others
        (ours.state()[name], twin)
        for name, twin in theirs.named_parameters()
        if name in ours.state() and np.array_equal(ours.state()[name], twin.detach())
    ]
    assert len(unchanged) >= 3
    gradients = nn.concat([mine.grad.flatten(0) for mine, _ in unchanged])
    assert_close(gradients, torch.cat([twin.grad.flatten() for _, twin in unchanged]).numpy(), 1e-4)
