"""A product's result stays in padded rows through the ops that follow it, and no padding ever counts."""

import re

import numpy as np
import pytest
from checks import assert_close, integers, normal
from emitted import both_passes, dry_run
from emulated_units import traits_for

import litenn as nn
from litenn.core.jit.invocation import Invocation
from litenn.graph import BFLOAT16
from litenn.ops.matrix import contraction

WIDTH = 19
LABELS = np.int32([[WIDTH - 1, 0, 3, 7, 1], [2, WIDTH - 1, 5, 0, 9]])
OTHER, NEXT = normal(2, 5, WIDTH, seed=3), np.float32(integers(4, WIDTH, low=-3, high=4))

# Without a bias, the product's padding is 0. So a logarithm or a quotient makes it infinite or NaN.
READERS = {
    "cross-entropy": lambda y: nn.cross_entropy(y + OTHER[0, 0], LABELS, 0, label_smoothing=0.1),
    "the next product": lambda y: nn.dense(y / y * y, NEXT),
    "extremes": lambda y: (-y).max(-1) + y.min(-1) + (y > -1).sum(-1) + y.argmin(-1),
    "sums of all and across": lambda y: nn.log(y).mean() + nn.log(y).sum((0, 1)) + (y / 9).prod(-1).sum(),
    "a product at once": lambda y: (y.swapaxes(1, 2) @ y).sum(1),
    "a norm": lambda y: nn.dense(nn.LayerNorm(WIDTH)(y + OTHER), NEXT),
    "a norm across rows": lambda y: nn.dense(nn.BatchNorm1D(WIDTH)(y.reshape(-1, WIDTH)), NEXT),
    "shifted labels": lambda y: nn.cross_entropy(y[:, :-1].reshape(-1, WIDTH), LABELS[:, 1:].reshape(-1)),
    "fewer columns": lambda y: (
        nn.log(y[..., 1:]).sum(-1) + nn.dense(nn.sqrt(y)[..., :-1], NEXT[:, 1:])[..., 0]
    ),
    "a transpose": lambda y: nn.square(nn.softmax(y.swapaxes(1, 2), 2) * OTHER.swapaxes(1, 2)).sum(1),
    "dropout": lambda y: nn.dense(nn.dropout(nn.gelu(y), 0.5, seed=1), NEXT),
    "an alarm": lambda y: (1 / nn.maximum(y, y / 2)).astype("int32").sum(-1) + y.sum(-1),
    "a gather": lambda y: nn.concat([y, y * 2], -1)[..., [3, WIDTH - 1, WIDTH, -1]].sum(-1),
}
QUICK = list(READERS)[:2]


@pytest.fixture
def small_results_count(monkeypatch):
    """Any device then lays out products as for matrix units, but multiplies with its plain kernels."""
    monkeypatch.setattr(contraction, "pipelined_type", lambda *_: BFLOAT16)
    monkeypatch.setattr(contraction, "_PADDED_WIDTH", 8)
    monkeypatch.setattr(contraction, "_PADDED_SIZE", 0)


def whole_numbers(*shape):
    """Their products are exact in bfloat16, and above 0."""
    return np.float32(integers(*shape, low=1, high=3, seed=shape[0]))


@pytest.mark.usefixtures("each_style", "small_results_count")
@pytest.mark.parametrize(
    "name", [x if x in QUICK else pytest.param(x, marks=pytest.mark.slow) for x in READERS]
)
def test_padding_changes_no_result(name, monkeypatch):
    def passes():
        with nn.precision("mixed"), nn.profile() as profile:
            results = nn.jit(both_passes)(lambda x, w: READERS[name](nn.dense(x, w)), x, weight)
        return results, any((2, 5, 24) in each.description.writes for each in profile.kernels)

    x, weight = whole_numbers(2, 5, 8), whole_numbers(WIDTH, 8)
    results, is_padded = passes()
    monkeypatch.setattr(contraction, "_PADDED_WIDTH", WIDTH)
    assert is_padded
    for found, expected in zip(results, passes()[0], strict=True):
        assert np.isfinite(expected.numpy()).all()
        assert_close(found, expected.numpy(), 1e-4)


@pytest.mark.slow
@pytest.mark.usefixtures("small_results_count")
def test_padded_rows_pin_no_size(monkeypatch):
    traces, run = [], Invocation.run
    monkeypatch.setattr(Invocation, "run", lambda *arguments: traces.append(None) or run(*arguments))

    @nn.jit
    def totals(x, weight):
        return nn.sqrt(nn.dense(x, weight) + 1).max(-1)

    for rows, width in [(20, 17), (21, 18), (22, 19), (23, 21), (21, 22), (22, 20)]:
        x, weight = whole_numbers(rows, 8), whole_numbers(width, 8)
        with nn.precision("mixed"):
            assert_close(totals(x, weight), np.sqrt(x @ weight.T + 1).max(-1))
    assert len(traces) <= 3


@pytest.fixture(scope="module")
def kernels_of_a_step():
    model = nn.Dense(64, 4099)
    optimizer = nn.optim.Adam(model.trainables())

    def step(x, labels):
        nn.cross_entropy(model(x), labels).backward()
        optimizer.step()

    with dry_run("nvidia", **traits_for("wgmma")) as sources, nn.precision("mixed"):
        nn.jit(step)(normal(512, 64), integers(512, high=4099))
    return sources


def test_an_odd_number_of_logits_moves_in_packs_and_is_never_copied(kernels_of_a_step):
    (loss,) = [x.text for x in kernels_of_a_step if "row_max" in x.text]
    assert re.search(r"load_8_ushorts\(\w+, &logits\[", loss) and re.search(
        r"store_8_ushorts\(\w+, &logits\[", loss
    )
    assert not any("Writes padded, over the shape (512, " in x.text for x in kernels_of_a_step)


def test_a_bias_is_added_once_in_the_epilogue(kernels_of_a_step):
    assert not any("row_max" in x.text and "restrict bias" in x.text for x in kernels_of_a_step)


def test_long_padded_rows_start_at_lines_of_the_cache(kernels_of_a_step):
    assert any(x.name == "cross_entropy_512x4160" for x in kernels_of_a_step)


def test_the_readers_of_a_padded_gradient_share_a_loop(kernels_of_a_step):
    assert any(
        re.search(r"Writes weight_m, weight_v, weight, weight_grad", x.text) for x in kernels_of_a_step
    )


def test_a_softmax_across_padded_rows_takes_one_kernel():
    with dry_run("nvidia", **traits_for("wgmma")) as sources, nn.precision("mixed"):
        model = nn.Sequential(nn.Dense(16, 99), lambda x: nn.softmax(x, 1), nn.Dense(99, 16))
        nn.jit(model)(normal(1024, 16, 16))
    assert sum("softmax" in x.text and "It is computed as" not in x.text for x in sources) == 1
