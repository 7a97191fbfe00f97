"""What volumes add to images: more axes than a tensor may have inside their ops, and more taps."""

import numpy as np
import pytest
from batches import check_vmap
from checks import assert_close, integers, normal
from emitted import both_passes, dry_run
from onnx_checks import assert_file_gives
from op_table.images import patches

import litenn as nn


def u_net():
    return nn.Sequential(
        nn.Conv3D(1, 6, 3),
        nn.BatchNorm3D(6),
        lambda x: nn.max_pool3d(x, 3, 2, 1),
        nn.Conv3D(6, 6, 3, groups=6),
        nn.ConvTranspose3D(6, 5, 2),
        nn.Conv3D(5, 1, 3, stride=2),
        lambda x: nn.avg_pool3d(x, 3, 1, "same"),
    )


@pytest.mark.parametrize("style", ["cpu", "gpu"])
@pytest.mark.parametrize(("inputs", "outputs"), [(1, 16), (16, 1)])
def test_a_layer_with_one_channel_on_a_side_sums_no_taps_without_tiles(style, inputs, outputs):
    with dry_run(style) as sources:
        nn.jit(both_passes)(nn.conv3d, normal(2, inputs, 16, 16, 16), normal(outputs, inputs, 3, 3, 3))
    narrow = [x for x in sources if "filter for each channel" in x.text or "narrow groups" in x.text]
    assert len(narrow) == (2 if outputs == 1 else 1)


@pytest.mark.slow
@pytest.mark.usefixtures("each_style")
@pytest.mark.parametrize(("inputs", "outputs", "groups"), [(1, 5, 1), (5, 1, 1), (9, 1, 2), (1, 9, 2)])
def test_one_channel_on_a_side_equals_a_layer_with_a_second_of_zeros(inputs, outputs, groups):
    def widened(x, weight):
        more_in, more_out = ((0, int(count == 1)) for count in (inputs, outputs))
        x = nn.pad(x.reshape(2 * groups, inputs, 5, 4, 6), [(0, 0), more_in, *[(0, 0)] * 3])
        weight = nn.pad(weight.reshape(groups, outputs, inputs, 27), [(0, 0), more_out, more_in, (0, 0)])
        y = layer(x.reshape(2, -1, 5, 4, 6), weight.reshape(-1, weight.shape[2], 3, 3, 3))
        return y[:, :: 1 + (outputs == 1)]

    def layer(x, weight):
        return nn.conv3d(x, weight, stride=(2 if outputs == 1 else 1, 1, 1), groups=groups)

    arrays = normal(2, groups * inputs, 5, 4, 6), normal(groups * outputs, inputs, 3, 3, 3)
    for found, expected in zip(
        *(nn.jit(both_passes)(each, *arrays, ones=lambda shape: normal(*shape)) for each in (layer, widened))
    ):
        assert_close(found, expected)


@pytest.mark.parametrize(
    ("size", "stride"),
    [(3, 2), *(pytest.param(*each, marks=pytest.mark.slow) for each in [(2, 1), (3, 3), (5, 1)])],
)
def test_a_tie_in_a_max_pool_goes_to_the_first_tap(size, stride):
    x = integers(1, 2, 6, 5, 7, high=3).astype(np.float32)
    options = [size] * 3, [stride] * 3, [1] * 3, [(1, 1)] * 3
    taps, places = (
        patches(each, *options, fill=-1).reshape(-1, size**3)
        for each in (x, np.arange(x.size).reshape(x.shape))
    )
    y, grad = nn.jit(both_passes)(lambda x: nn.max_pool3d(x, size, stride, 1), x)
    assert_close(y.flatten(0), taps.max(1))
    assert_close(
        grad.flatten(0), np.bincount(places[range(len(taps)), taps.argmax(1)], minlength=x.size) * 1.0
    )


def test_batch_norm_takes_all_voxels_of_a_channel():
    x, norm = normal(2, 3, 2, 3, 4), nn.BatchNorm3D(3, momentum=0)
    mean, variance = (moment(x, (0, 2, 3, 4), keepdims=True) for moment in (np.mean, np.var))
    assert_close(norm(x), (x - mean) / np.sqrt(variance + 1e-5))
    assert_close(norm.running_var, variance.ravel())
    with pytest.raises(ValueError, match=r"\(N, 3, D, H, W\)"):
        norm(x[0])


@pytest.mark.slow
@pytest.mark.usefixtures("each_style")
def test_an_ensemble_trains_as_its_members_do():
    models, x = [u_net() for _ in range(2)], normal(2, 1, 6, 5, 7)
    ensemble = nn.Ensemble(models)

    @nn.jit
    def passes(model):
        y = model(x)
        return y, *nn.grad((y * y).sum(), model.trainables())

    together = passes(ensemble)
    for member, model in enumerate(models):
        for found, expected in zip(together, passes(model), strict=True):
            np.testing.assert_allclose(found[member].numpy(), expected.numpy(), rtol=1e-3, atol=1e-4)


@pytest.mark.slow
def test_vmaps_nest_up_to_the_most_axes():
    def layers(x, weight):
        return nn.avg_pool3d(nn.max_pool3d(nn.conv_transpose3d(x, weight), 3, 2, 1), 2, 1)

    arrays = normal(2, 2, 2, 1, 2, 2, 3, 2), normal(2, 2, 2, 2, 3, 3, 2, 2)
    check_vmap(nn.vmap(nn.vmap(layers)), arrays, (0, 0))


@pytest.mark.slow
def test_onnx_files_go_both_ways(tmp_path):
    def outputs(x):
        """Some of these pools' windows have only padding."""
        return model(x), nn.max_pool3d(x, 2, 1, 2), nn.avg_pool3d(x, 2, 1, 2)

    model, x, path = u_net(), normal(3, 1, 6, 5, 7), str(tmp_path / "model.onnx")
    model.set_training(False)
    nn.onnx.export(outputs, (x[:2],), path)
    expected = nn.jit(outputs)(x)
    assert_file_gives(path, [x], expected)
    for found, wanted in zip(nn.jit(nn.onnx.load(path))(x), expected, strict=True):
        assert_close(found, wanted)


@pytest.mark.slow
def test_sizes_may_vary_under_jit():
    model = u_net()

    def passes(x):
        y = model(x)
        return y, *nn.grad((y * y).sum(), model.trainables())

    jitted = nn.jit(passes)
    for images, depth, width in [(2, 6, 7), (3, 8, 9), (4, 10, 11)]:
        x = nn.tensor(normal(images, 1, depth, 5, width))
        for found, expected in zip(jitted(x), nn.jit(passes)(x), strict=True):
            np.testing.assert_allclose(found.numpy(), expected.numpy(), rtol=1e-3, atol=1e-4)
