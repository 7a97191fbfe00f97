"""LSTM and GRU: their kernels against NumPy and against the composed form, and what a pass costs."""

import copy
import functools
import pickle

import numpy as np
import pytest
from checks import assert_close, case, check, counters_are_zero, counting, integers, normal
from emitted import dry_run
from emulated_units import only, traits_for

import litenn as nn
from litenn.backend.memory import Pool
from litenn.backend.source import key_of
from litenn.backend.traits import traits_of
from litenn.compiler.target import Target
from litenn.ops.recurrent.gated import GRU_CELL, LSTM_CELL, composed_recurrence, gpu, layouts, recurrence

slow = pytest.mark.slow
CELLS = {"lstm": LSTM_CELL, "gru": GRU_CELL}


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def lstm_step(x, from_hidden, h, c):
    i, f, g, o = x + from_hidden
    c = sigmoid(f) * c + sigmoid(i) * np.tanh(g)
    return sigmoid(o) * np.tanh(c), c


def gru_step(x, from_hidden, h):
    r, z = sigmoid(x[:2] + from_hidden[:2])
    return ((1 - z) * np.tanh(x[2] + r * from_hidden[2]) + z * h,)


def reference(lengths, from_input, weight, bias, *firsts):
    """Each row by itself, cut to its length."""
    output, lasts = np.zeros(from_input[:, :, :, 0].shape), np.array(firsts, float)
    step = lstm_step if len(firsts) == 2 else gru_step
    for d, b in np.ndindex(firsts[0].shape[:2]):
        for t in range(lengths[b])[:: -1 if d else 1]:
            lasts[:, d, b] = step(from_input[t, b, d], weight[d] @ lasts[0, d, b] + bias[d], *lasts[:, d, b])
            output[t, b, d] = lasts[0, d, b]
    return output, *lasts


def arrays_for(cell, steps, rows, directions, width):
    gates = (directions, cell.gates, width)
    weight = normal(*gates, width) / np.float32(width**0.5)
    return (
        normal(steps, rows, *gates),
        weight,
        normal(*gates),
        *normal(len(cell.states), directions, rows, width),
    )


def both_passes(function, cell, sizes, has_lengths=True):
    """All results, then all gradients."""

    def run(lengths, *arrays):
        xs = [nn.tensor(x, requires_grad=True) for x in arrays]
        outs = function(cell, *xs[:3], xs[3:], lengths)
        total = sum((out * normal(*out.shape, seed=seed)).sum() for seed, out in enumerate(outs))
        return [*(out.detach() for out in outs), *nn.grad(total, xs)]

    lengths = integers(sizes[1], high=sizes[0] + 1) if has_lengths else None
    return [x.numpy() for x in nn.jit(run)(lengths, *arrays_for(cell, *sizes))]


@functools.cache
def composed_passes(*arguments):
    with nn.precision("float32"):
        return both_passes(composed_recurrence, *arguments)


def agrees_with_the_composed_form(cell, sizes, has_lengths=True, tolerance=2e-5):
    """Gives the kernels' results, and their text."""
    with nn.profile() as profile:
        found = both_passes(recurrence, cell, sizes, has_lengths)
    for pair in zip(found, composed_passes(cell, sizes, has_lengths), strict=True):
        assert_close(*pair, tolerance)
    sources = {kernel.name: kernel.source for kernel in profile.kernels}
    return found, sources[f"{cell.name}_forward"] + sources[f"{cell.name}_backward"]


@pytest.mark.parametrize("name", ["lstm", pytest.param("gru", marks=slow)])
def test_values_and_two_derivatives(name):
    cell, lengths = CELLS[name], [3, 1]

    def function(*xs):
        return recurrence(cell, *xs[:3], xs[3:], nn.tensor(lengths))

    check(case("", function, lambda *xs: reference(lengths, *xs), *arrays_for(cell, 3, 2, 2, 2)))


@pytest.mark.parametrize(
    ("name", "sizes", "has_lengths"),
    [
        pytest.param("gru", (4, 11, 2, 35), True, marks=pytest.mark.many_barriers),
        pytest.param("lstm", (4, 11, 2, 35), True, marks=pytest.mark.many_barriers),
        pytest.param("lstm", (1, 1, 1, 16), False, marks=slow),
        pytest.param("lstm", (3, 2, 1, 141), True, marks=slow),
        pytest.param("gru", (5, 71, 1, 48), False, marks=slow),
    ],
)
def test_the_kernels_agree_with_the_composed_form(name, sizes, has_lengths, each_style, monkeypatch):
    monkeypatch.setattr(layouts, "suits_kernels", lambda *_: True)
    agrees_with_the_composed_form(CELLS[name], sizes, has_lengths)


@pytest.mark.many_barriers
@pytest.mark.parametrize("name", CELLS)
def test_a_relay_of_launches_agrees_with_the_composed_form(name, device, monkeypatch):
    def relay(problem, has):
        every = layouts.layouts(problem, has._replace(has_teams=False))
        return next(x for x in every if x.units == 16 and x.is_relay)

    monkeypatch.setattr(device, "traits", traits_of(device.handle, "amd"))
    monkeypatch.setattr(layouts, "best_layout", relay)
    monkeypatch.setattr(layouts, "suits_kernels", lambda *_: True)
    _, text = agrees_with_the_composed_form(CELLS[name], (4, 11, 2, 35))
    assert text.count("A launch takes one step") == 2


@pytest.mark.parametrize(("width", "is_relay"), [(64, False), (256, True)])
def test_without_teams_only_a_wide_layer_takes_a_launch_for_each_step(width, is_relay):
    with dry_run("amd") as sources, nn.no_grad():
        nn.LSTM(8, width)(nn.zeros((5, 32, 8)))
    assert ["A launch takes one step" in x.text for x in sources if x.name == "lstm_forward"] == [is_relay]


@pytest.fixture
def teams(device, monkeypatch):
    """A function that makes both passes take slices of 16 units, in teams that fill so many compute units."""

    def force(compute_units, operand="float", holds_weights=True):
        def best_layout(problem, has):
            has = has._replace(has_teams=True, operands=(operand,), compute_units=compute_units)
            layout = next(x for x in layouts.layouts(problem, has) if x.units == 16 and x.members > 1)
            return layout._replace(holds_weights=holds_weights)

        traits = traits_of(device.handle, "gpu") if device.traits.is_cpu else device.traits
        monkeypatch.setattr(device, "traits", traits._replace(compute_units=compute_units))
        monkeypatch.setattr(layouts, "best_layout", best_layout)
        monkeypatch.setattr(layouts, "suits_kernels", lambda *_: True)

    return force


@pytest.mark.parametrize(
    ("name", "compute_units", "holds_weights"),
    [
        pytest.param("gru", 3, True, marks=pytest.mark.many_barriers),
        pytest.param("lstm", 12, True, marks=slow),
        pytest.param("lstm", 6, False, marks=slow),
    ],
)
def test_a_team_that_times_out_gives_the_same_bits(
    name, compute_units, holds_weights, teams, device, monkeypatch
):
    teams(compute_units, holds_weights=holds_weights)
    cell, sizes = CELLS[name], (4, 11, 2, 35)
    patient, text = agrees_with_the_composed_form(cell, sizes)
    assert text.count("One team of 3 work-groups") == 2
    for looks in (0, 1):
        monkeypatch.setattr(gpu, "PATIENCE", looks)
        hasty = both_passes(recurrence, cell, sizes)
        assert all(np.array_equal(*pair) for pair in zip(hasty, patient, strict=True))
    assert counters_are_zero(device)


@pytest.mark.many_barriers
@only("mma")
@pytest.mark.parametrize(("name", "operand", "tolerance"), [("lstm", "bf16", 3e-2), ("gru", "tf32", 4e-3)])
def test_teams_on_tensor_cores(name, operand, tolerance, matrix_units, teams):
    teams(6, operand)
    _, text = agrees_with_the_composed_form(CELLS[name], (4, 11, 2, 35), tolerance=tolerance)
    assert f"multiply_{operand}" in text


@pytest.mark.parametrize(
    ("name", "sizes", "precision"),
    [
        ("lstm", (9, 32, 1, 256), "mixed"),
        ("gru", (9, 45, 2, 500), "float32"),
        ("lstm", (3, 9, 2, 1300), "mixed"),
    ],
)
def test_on_a_card_teams_finish_without_a_second_walk(name, sizes, precision, device):
    """That walk would hide a fault in their waits, and only be slow."""
    if device.traits.compute_capability < 80 or device.traits.compute_units < 100:
        pytest.skip("it needs a large NVIDIA card")
    before = device.runtime.time_outs()
    with nn.precision(precision):
        _, text = agrees_with_the_composed_form(
            CELLS[name], sizes, tolerance=3e-2 if precision == "mixed" else 2e-5
        )
    assert (text.count("One team of"), device.runtime.time_outs()) == (2, before)


@pytest.mark.parametrize("precision", ["float32", "tf32", "mixed"])
@pytest.mark.parametrize(
    ("capability", "instructions"), [(0, ()), (0, ("xmx8",)), (86, ("mma",)), (90, ("wgmma", "mma"))]
)
def test_groups_wait_only_on_cards_where_all_fit(capability, instructions, precision, device):
    with dry_run("gpu", compute_capability=capability, matrix_instructions=instructions, compute_units=46):
        has = layouts.resources(Target(device, device.traits), precision)
    every = [
        layouts.Problem(blocks, 2, width, *sides)
        for blocks in (1, 5, 300)
        for width in (16, 208, 1024)
        for sides in ((1, 4), (3, 1))
    ]
    chosen = [(problem, layouts.best_layout(problem, has)) for problem in every]
    waiting = [x.members * layouts.teams_for(x, problem, 46)[0] for problem, x in chosen if x.members > 1]
    assert bool(waiting) == bool(capability) and max(waiting, default=0) <= 46
    assert all(x.operand == "float" for _, x in chosen) == (precision == "float32" or not capability)


@pytest.mark.parametrize(("rows", "width", "is_one_kernel"), [(32, 1024, True), (2048, 1024, False)])
def test_huge_steps_are_products_of_their_own(rows, width, is_one_kernel):
    with dry_run("gpu", **traits_for("wgmma"), compute_units=132) as sources, nn.no_grad():
        recurrence(
            LSTM_CELL,
            nn.zeros((1, rows, 1, 4, width)),
            nn.zeros((1, 4, width, width)),
            nn.zeros((1, 4, width)),
        )
    assert any(each.name == "lstm_forward" for each in sources) == is_one_kernel


def training_pass(model):
    def step(x):
        output, _ = model(x)
        return nn.grad((output * output).sum(), model.trainables())

    return step


@pytest.mark.parametrize("wrap", [nn.jit, lambda step: step], ids=["jit", "eager"])
def test_200_steps_take_20_launches_at_most(wrap):
    step, x = wrap(training_pass(nn.LSTM(8, 16))), nn.tensor(normal(200, 4, 8))
    step(x)
    with counting() as counts:
        step(x)
    assert counts.launches <= 20


@pytest.mark.parametrize("style", ["cpu", "gpu"])
def test_one_kernel_serves_all_lengths_and_both_directions(style):
    step = nn.jit(training_pass(nn.GRU(8, 16, bidirectional=True)))
    with dry_run(style) as sources:
        for steps in (7, 70, 701):
            step(normal(steps, 4, 8))
    walks = {key_of(each): each.name for each in sources if each.name.startswith("gru_")}
    assert sorted(walks.values()) == ["gru_backward", "gru_forward"]


def test_memory_grows_with_the_length_and_no_faster(monkeypatch):
    sizes, take = [], Pool.take
    monkeypatch.setattr(Pool, "take", lambda pool, size: sizes.append(size) or take(pool, size))

    def bytes_for(steps):
        step, x = nn.jit(training_pass(nn.LSTM(32, 32))), nn.tensor(normal(steps, 16, 32))
        sizes.clear()
        with dry_run("cpu"):
            step(x)
        return sum(sizes)

    assert 5 < bytes_for(2000) / bytes_for(200) <= 11


@pytest.mark.parametrize("kind", [nn.LSTM, pytest.param(nn.GRU, marks=slow)])
def test_padding_reaches_no_result_and_no_gradient(kind):
    model, lengths = kind(3, 16, bidirectional=True, batch_first=True), np.array([4, 0, 2])
    is_inside = (np.arange(4) < lengths[:, None])[..., None]

    @nn.jit
    def passes(x, arriving):
        x = nn.tensor(x, requires_grad=True)
        output, _ = model(x, lengths=lengths)
        return output.detach(), *nn.grad(output, [x, *model.trainables()], arriving)

    clean, dirty = (
        passes(*(np.where(is_inside, normal(3, 4, width), padding) for width in (3, 32)))
        for padding in (0, np.nan)
    )
    for result, expected in zip(dirty, clean):
        assert np.isfinite(result.numpy()).all() and np.array_equal(result, expected)
    assert np.array_equal(clean[0].numpy() != 0, np.broadcast_to(is_inside, (3, 4, 32)))


@pytest.mark.parametrize("lengths", [[5, 1], [-1, 1], [1], [1.0, 2.0], [[1, 2]]])
def test_bad_lengths_are_refused(lengths):
    with pytest.raises(ValueError, match="GRU: lengths must"):
        nn.GRU(3, 16)(normal(4, 2, 3), None, lengths)


def test_a_bad_length_in_a_tensor_raises_at_the_next_read():
    with pytest.raises(IndexError, match=r"GRU \(lengths\).* 5 is out of range"), nn.no_grad():
        nn.GRU(3, 16)(normal(4, 2, 3), lengths=nn.tensor([5, 1]))[0].numpy()


def test_dropout_lies_between_layers_and_only_in_training():
    x, deep, flat = normal(4, 2, 16), nn.GRU(16, 16, 2, dropout=0.5), nn.GRU(16, 16, dropout=0.5)
    with nn.no_grad():
        (first, h), (second, other_h) = deep(x), deep(x)
        assert first.numpy().all() and not np.array_equal(first, second)
        assert np.array_equal(h[0], other_h[0]) and np.array_equal(flat(x)[0], flat(x)[0])
        deep.set_training(False)
        assert np.array_equal(deep(x)[0], deep(x)[0])
    with pytest.raises(ValueError, match="LSTM: dropout must lie in"):
        nn.LSTM(3, 3, 2, dropout=1.0)


def test_copies_and_pickles_work():
    model, x = nn.GRU(16, 16, 2), normal(4, 2, 16)
    with nn.no_grad():
        assert np.array_equal(pickle.loads(pickle.dumps(copy.deepcopy(model)))(x)[0], model(x)[0])


@slow
def test_half_of_a_state_may_be_left_out():
    model, x, c = nn.LSTM(3, 16), normal(4, 2, 3), normal(1, 2, 16)
    assert np.array_equal(model(x, (None, c))[0], model(x, (0 * c, c))[0])


def test_an_empty_batch():
    model = nn.GRU(3, 8)
    output, h = model(np.zeros((2, 0, 3)))
    output.sum().backward()
    assert (output.shape, h.shape) == ((2, 0, 8), (1, 0, 8))
    assert_close(model.weight_hh_l0.grad, np.zeros((24, 8)))


def test_a_subclass_may_have_options_of_the_same_names():
    class Own(nn.GRU):
        def __init__(self):
            super().__init__(3, 4, num_layers=2)
            self.dropout, self.batch_first = nn.Dropout(0.5), True

    own, plain, x = Own(), nn.GRU(3, 4, num_layers=2), normal(5, 2, 3)
    plain.load_state(own.state())
    assert_close(own(x)[0], plain(x)[0].numpy())


@pytest.mark.slow
def test_a_layer_inside_a_scan():
    model, chunks = nn.LSTM(3, 4), nn.tensor(normal(3, 2, 5, 3))

    def step(state, chunk):
        output, state = model(chunk, state)
        return state, output

    _, outputs = nn.scan(step, (nn.zeros((1, 5, 4)),) * 2, chunks)
    whole, _ = model(chunks.reshape(6, 5, 3))
    assert_close(outputs.reshape(6, 5, 4), whole.numpy())
    for found, wanted in zip(*(nn.grad((y * y).sum(), model.trainables()) for y in (outputs, whole))):
        assert_close(found, wanted.numpy())
