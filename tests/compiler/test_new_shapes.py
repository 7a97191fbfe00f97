"""A new size builds no kernel, and what ran before it changes no bit."""

import gc
import re
import tracemalloc

import numpy as np
import pytest
from checks import assert_close, integers, normal
from emitted import dry_run

import litenn as nn
from litenn.backend.source import key_of
from litenn.compiler.codegen import memo
from litenn.compiler.literals import SizeHistory
from litenn.core.jit import jitted
from litenn.core.operation import named, operation
from litenn.runtime import eager


class Texts(nn.Module):
    """Of ids (batch, length)."""

    def __init__(self, kind):
        self.words, self.norm, self.head = nn.Embedding(50, 16), nn.LayerNorm(16), nn.Dense(16, 3)
        self.mix = {
            "attention": lambda: nn.MultiHeadAttention(16, 2),
            "convolution": lambda: nn.Conv1D(16, 16, 3),
            "gru": lambda: nn.GRU(16, 16),
            "lstm": lambda: nn.LSTM(16, 16),
            "sru": lambda: nn.SRU(16, 16),
        }[kind]()

    def forward(self, ids):
        x = self.norm(self.words(ids))
        if isinstance(self.mix, nn.MultiHeadAttention):
            x = x + self.mix(x, mask=(ids > 0)[:, None, None, :])
        elif isinstance(self.mix, nn.Conv1D):
            x = self.mix(x.swapaxes(1, 2)).swapaxes(1, 2)
        else:
            x = self.mix(x.swapaxes(0, 1))[0].swapaxes(0, 1)
        return self.head(nn.tanh(x).mean(1))


def loss_and_grads(model, x):
    loss = nn.cross_entropy(model(x), integers(len(x), high=3)) * (1 / x.shape[1])
    return loss.detach(), *nn.grad(loss, model.trainables())


def training_step(model):
    optimizer = nn.optim.Adam(model.trainables())

    def step(x):
        optimizer.zero_grad()
        nn.cross_entropy(model(x), integers(len(x), high=3)).backward()
        optimizer.step()

    return step


def new_kernels(step, batches, style="cpu"):
    """The names of the kernels that each batch has to build."""
    built, found = set(), []
    with dry_run(style) as sources:
        for batch in batches:
            step(nn.tensor(batch))
            found.append([each.name for each in sources if key_of(each) not in built])
            built.update(map(key_of, sources))
    return found


def image_net():
    features = [nn.Conv2D(2, 8, 3), nn.BatchNorm2D(8), nn.relu, nn.max_pool2d, nn.flatten]
    return nn.Sequential(*features, nn.Dense(8 * 8 * 8, 32), nn.relu, nn.Dense(32, 3))


@pytest.mark.parametrize("wrap", [nn.jit, lambda step: step], ids=["jit", "eager"])
@pytest.mark.parametrize("kind", ["attention", "convolution", "gru", "lstm", "sru"])
def test_a_third_length_builds_nothing(kind, wrap):
    batches = [integers(20, length, high=50) for length in (37, 41, 49, 35, 44)]
    first, _, *later = new_kernels(wrap(training_step(Texts(kind))), batches)
    assert first and later == [[], [], []]


@pytest.mark.parametrize("wrap", [nn.jit, lambda step: step], ids=["jit", "eager"])
def test_a_short_last_batch_builds_nothing(wrap):
    batches = [normal(count, 2, 16, 16) for count in (60, 37)]
    first, short = new_kernels(wrap(training_step(image_net())), batches)
    assert first and short == []


def test_sizes_of_one_class_share_a_gpus_kernels():
    batches = [integers(4, length, high=50) for length in (37, 41, 49, 35, 43)]
    first, _, *later = new_kernels(nn.jit(training_step(Texts("attention"))), batches, "gpu")
    assert first and later == [[], [], []]


def test_a_size_is_a_literal_until_it_changes():
    with dry_run("gpu") as sources:
        transposed = nn.jit(lambda x: x.swapaxes(1, 2) * 2)
        for length in (37, 41):
            transposed(normal(3, length, 5))
    first, second = (source.text.partition(") {")[2] for source in sources)
    assert "37" in first and "41" not in second and "% 5" in second


def test_a_small_edit_builds_only_what_changed():
    def kernels(activation):
        model = nn.Sequential(
            nn.Dense(24, 40), nn.LayerNorm(40), nn.Dense(40, 32), activation, nn.Dense(32, 3)
        )
        with dry_run("cpu") as sources:
            nn.jit(training_step(model))(normal(20, 24))
        return {key_of(each): each.name for each in sources}

    before, after = kernels(nn.relu), kernels(nn.tanh)
    changed = [name for key, name in after.items() if key not in before]
    assert changed and all("tanh" in name for name in changed)


@pytest.mark.parametrize("name", ["x", "y", "k", "row", "columns", "dot_product"])
def test_a_number_that_became_an_argument_is_not_hidden_by_a_template(name):
    @operation
    def scaled(a, factor):
        return (a @ a) * named(nn.full((), factor), name)

    for style in ("cpu", "gpu"):
        with dry_run(style) as sources:
            function = nn.jit(scaled)
            for factor in (2.0, 3.0):
                function(normal(16, 16), factor)
        signature, _, body = sources[-1].text.partition(") {")
        (parameter,) = re.findall(r"const float (\w+)", signature)
        assert f"* {parameter}" in body and not re.search(rf"(int|float) {parameter}\b|, {parameter} =", body)


def bits(tensors):
    return [each.numpy().tobytes() for each in tensors]


@pytest.mark.many_barriers
@pytest.mark.parametrize("kind", ["attention", "convolution"])
@pytest.mark.usefixtures("each_style")
@pytest.mark.sweep(2)
def test_what_ran_before_changes_no_bit(kind):
    model, ids = Texts(kind), integers(6, 37, high=50)
    fresh, seasoned = nn.jit(loss_and_grads), nn.jit(loss_and_grads)
    seasoned(model, integers(5, 43, high=50))
    with nn.profile() as literal:
        expected = bits(fresh(model, ids))
    with nn.profile() as general:
        assert bits(seasoned(model, ids)) == expected
    assert {each.source for each in general.kernels} != {each.source for each in literal.kernels}


@pytest.mark.many_barriers
@pytest.mark.usefixtures("each_style")
def test_what_ran_before_changes_no_bit_of_an_eager_op(monkeypatch):
    def result(*sizes):
        monkeypatch.setattr(eager, "_plans", {})
        monkeypatch.setattr(eager, "_history", SizeHistory())
        return bits(nn.conv2d(normal(3, 5, side, side), normal(6, 5, 3, 3)) for side in sizes)[-1]

    assert result(13) == result(11, 13)


@pytest.mark.many_barriers
@pytest.mark.usefixtures("each_style")
def test_random_sizes_give_eagers_results(rng):
    def function(x, weight):
        hidden = nn.softmax(x @ weight + nn.arange(x.shape[1])[:, None] / 7)
        return hidden.sum(1), nn.concat([hidden, x], 2)[:, ::-1]

    compiled, weight = nn.jit(function), nn.tensor(normal(4, 6))
    for sizes in [(3, 5), (0, 5), (7, 1), (1, 0), *rng.integers(2, 8, (8, 2)).tolist(), (1, 1)]:
        x = nn.tensor(normal(*sizes, 4))
        for result, expected in zip(compiled(x, weight), function(x, weight)):
            assert_close(result, expected)


@pytest.mark.parametrize("count", [9, 24, 25, 600])
@pytest.mark.usefixtures("each_style")
def test_any_number_of_parts_is_stacked(count):
    rows = nn.tensor(integers(count, 2, 3, high=99))
    parts = [nn.ones((2, 3), "int32"), *(rows[at] for at in range(count - 2)), rows[0]]
    for axis in (0, 1, 2):
        assert_close(nn.stack(parts, axis), np.stack([each.numpy() for each in parts], axis))


@pytest.mark.slow
def test_a_thousand_shapes_leave_memory_bounded(monkeypatch, recwarn):
    """The limits are lowered, so that the first two hundred shapes reach them."""
    monkeypatch.setattr(jitted, "_RECORDINGS_KEPT", 20)
    monkeypatch.setattr(eager, "_PLANS_KEPT", 20)
    monkeypatch.setattr(eager, "_plans", {})
    monkeypatch.setattr("litenn.core.operation._CALLS_REMEMBERED", 20)
    monkeypatch.setattr(memo, "_DRAFTS_KEPT", 20)
    monkeypatch.setattr(memo, "_drafts", type(memo._drafts)())
    double = nn.jit(lambda x: x + x)

    def held_after(lengths):
        for length in lengths:
            assert (-double(np.ones(length, np.float32))).numpy()[-1] == -2
        for each in gc.get_objects():  # these have limits of their own
            if type(each) is type(key_of) and each.cache_parameters()["maxsize"]:
                each.cache_clear()
        gc.collect()
        return tracemalloc.get_traced_memory()[0], nn.memory_stats()

    tracemalloc.start()
    try:
        (host, device), (later_host, later_device) = held_after(range(2, 200)), held_after(range(200, 1002))
    finally:
        tracemalloc.stop()
    assert later_host < host + 100_000
    assert later_device.in_use <= device.in_use and later_device.reserved < device.reserved + 400_000
    assert not recwarn
