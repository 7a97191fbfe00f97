"""`nn.precision` and every family of tiles. Matrix units take part where the device has them."""

import math

import numpy as np
import pytest
from checks import assert_close, normal
from emitted import both_passes

import litenn as nn
from litenn.compiler.target import Target
from litenn.ops.matrix import choice, tilings
from litenn.ops.matrix.problem import Axis, Problem
from litenn.ops.matrix_units import INSTRUCTIONS
from litenn.ops.matrix_units.probe import expected_units, works
from litenn.tools.trials import Trial

TOLERANCES = {"tf32": 2e-3, "bf16": 2e-2}


def matrix_problem(rows, depth, columns, is_turned):
    """Both operands are row-major, or both are column-major."""
    a_row, a_depth, b_depth, b_column = (1, rows, 1, depth) if is_turned else (depth, 1, columns, 1)
    axes = Axis(rows, a_row, 0, columns), Axis(columns, 0, b_column, 1), Axis(depth, a_depth, b_depth, 0)
    return Problem((), *((axis,) for axis in axes))


def spread_out(options, count):
    return options[:: math.ceil(len(options) / count)]


@pytest.mark.parametrize("precision", TOLERANCES)
@pytest.mark.parametrize(
    ("function", "shapes"),
    [(nn.matmul, [(515, 260), (260, 387)]), (nn.conv2d, [(9, 32, 17, 15), (70, 32, 3, 3)])],
)
def test_matrix_units_round_a_little_and_other_devices_not_at_all(device, precision, function, shapes):
    arrays = [normal(*shape) for shape in shapes]
    exact = both_passes(function, *arrays)
    with nn.precision(precision):
        rounded = both_passes(function, *arrays)
    for result, expected in zip(rounded, exact, strict=True):
        assert_close(result, expected, TOLERANCES[precision])
    assert np.array_equal(rounded[0], exact[0]) != any(expected_units(device.traits, precision))


@pytest.mark.parametrize("precision", TOLERANCES)
@pytest.mark.parametrize("name", INSTRUCTIONS)
def test_each_path_that_the_card_has_passes_its_probe(device, precision, name):
    is_there = name in device.traits.matrix_instructions and precision in INSTRUCTIONS[name].types
    expected = [each for each in expected_units(device.traits, precision) if each.instruction.name == name]
    assert any(works(device, each) for each in expected) == is_there


def test_an_unknown_precision_is_refused():
    with pytest.raises(ValueError, match=r"tf32.*fp8"), nn.precision("fp8"):
        pass


@pytest.mark.many_barriers
@pytest.mark.parametrize("is_turned", [False, True])
@pytest.mark.parametrize("sizes", [(131, 1027, 67), (132, 72, 260)])
@pytest.mark.sweep(2)
def test_tiles_that_tuning_could_pick_match_the_plain_kernel(device, each_style, sizes, is_turned):
    problem = matrix_problem(*sizes, is_turned)
    options = spread_out(choice.choices("matmul", problem, Target(device, device.traits), "float32"), 2)
    for precision in TOLERANCES:
        for units in expected_units(device.traits, precision):
            estimates = tilings.estimates("matmul", problem, device.traits, units, rounds=True)
            options += [choice.Choice(*each, False) for each in spread_out(list(estimates), 2)]
    trial = Trial(problem, device)
    assert [option.label for option in options if trial.seconds(option) == math.inf] == []


def test_the_same_seed_gives_the_same_bits():
    def trained():
        nn.seed(3)
        model = nn.Sequential(nn.Embedding(7, 16), nn.Dropout(0.25), nn.Dense(16, 7))
        optimizer = nn.optim.Adam(model.trainables())

        @nn.jit
        def step(tokens):
            optimizer.zero_grad()
            nn.cross_entropy(model(tokens), tokens).backward()
            optimizer.step()

        with nn.precision("tf32"):
            for _ in range(5):
                step(nn.randint(0, 7, (5000,)))
        return [each.numpy().tobytes() for each in model.trainables()]

    assert trained() == trained()
