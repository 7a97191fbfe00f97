import numpy as np
import pytest
from checks import assert_close, normal
from test_peer_modules import STEPS, TWINS, leaves

import litenn as nn


class Block(nn.Module):
    def __init__(self):
        self.attention = nn.MultiHeadAttention(4, 2)
        self.norms = [nn.LayerNorm(4), nn.BatchNorm1D(4)]
        self.gamma = nn.Tensor((4,), requires_grad=True)  # the user's own, as in ConvNeXt


def scrambled(model):
    weights = nn.interop.torch_weights(model)
    return {name: normal(*x.shape, seed=seed) for seed, (name, x) in enumerate(weights.items())}


def test_names_and_layouts_are_pytorchs_both_ways():
    model = Block()
    weights = scrambled(model)
    assert list(weights) == [
        *(
            f"attention.{each}"
            for each in ("in_proj_weight", "in_proj_bias", "out_proj.weight", "out_proj.bias")
        ),
        *("norms.0.weight", "norms.0.bias", "norms.1.weight", "norms.1.bias"),
        *("norms.1.running_mean", "norms.1.running_var", "gamma"),
    ]
    nn.interop.load_torch_weights(model, weights | {"norms.1.num_batches_tracked": np.int64(7)})
    assert_close(model.attention.key.weight, weights["attention.in_proj_weight"][4:8])
    assert_close(model.norms[1].beta, weights["norms.1.bias"])
    for name, array in nn.interop.torch_weights(model).items():
        assert type(array) is np.ndarray
        assert_close(array, weights[name])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"attention.in_proj_bias": normal(9)}, r"'attention.in_proj_bias' has the shape \(9,\).*\(12,\)"),
        ({"attention.in_proj_bias": None}, r"lacks \['attention.in_proj_bias'\]"),
        ({"norms.1.weight": normal(5)}, "'norms.1.weight' has the shape"),
        ({"fc.weight": normal(5)}, r"unknown \['fc.weight'\]"),
    ],
)
def test_weights_that_do_not_fit_are_named_and_change_nothing(change, message):
    model = Block()
    before = nn.interop.torch_weights(model)
    weights = {name: x for name, x in (scrambled(model) | change).items() if x is not None}
    with pytest.raises(ValueError, match=message):
        nn.interop.load_torch_weights(model, weights)
    assert all(np.array_equal(x, before[name]) for name, x in nn.interop.torch_weights(model).items())


def test_tied_weights_need_one_name_and_strict_can_be_off():
    model = nn.Sequential(nn.Embedding(5, 4), nn.Dense(4, 5, use_bias=False))
    model[1].weight = model[0].weight
    nn.interop.load_torch_weights(model, {"0.weight": normal(5, 4)})
    with pytest.raises(ValueError, match="would load nothing"):
        nn.interop.load_torch_weights(model, {"head.weight": normal(3)}, strict=False)
    weights = {"1.weight": normal(5, 4), "head.weight": normal(3)}
    skipped = nn.interop.load_torch_weights(model, weights, strict=False)
    assert skipped.unexpected == ["head.weight"]
    assert_close(model[1].weight, normal(5, 4))


def assert_same_outputs(torch, ours, their_call, x):
    for result, expected in zip(leaves(ours(x)), leaves(their_call(torch.tensor(x))), strict=True):
        assert_close(result, expected.detach().numpy(), 1e-4)


@pytest.mark.peer
@pytest.mark.parametrize("name", [*TWINS, "MultiHeadAttention"])
def test_each_twin_takes_the_others_weights(name):
    import torch

    attention = (
        lambda: nn.MultiHeadAttention(4, 2),
        lambda t: t.MultiheadAttention(4, 2, batch_first=True),
        STEPS,
    )
    make_ours, make_theirs, x = TWINS.get(name, attention)
    ours, theirs = make_ours(), make_theirs(torch.nn).eval()
    call = theirs if name in TWINS else lambda x: theirs(x, x, x)[0]
    ours.set_training(False)
    for value in theirs.state_dict().values():
        value.copy_((torch.rand(value.shape) + 0.25).bfloat16())
    halved = {key: value.bfloat16() for key, value in theirs.state_dict(keep_vars=True).items()}
    nn.interop.load_torch_weights(ours, halved)
    assert_same_outputs(torch, ours, call, x)

    ours.load_state({key: np.abs(normal(*value.shape)) / 2 for key, value in ours.state().items()})
    theirs.load_state_dict(
        {key: torch.tensor(value) for key, value in nn.interop.torch_weights(ours).items()}
    )
    assert_same_outputs(torch, ours, call, x)
