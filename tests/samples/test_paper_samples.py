"""The samples for the four fused ops. Each whole run must show what docs/fused-ops.md says that it does."""

import importlib
import re
import sys

import numpy as np
import pytest
import r1_penalty
import sru_language_model

import litenn as nn


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs a sample, checks its plot, and gives the decimal numbers in each line that has any."""

    def run(name, *arguments):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", [name, *arguments])
        importlib.import_module(name).main()
        assert (tmp_path / f"{name}.png").read_bytes().startswith(b"\x89PNG")
        return [
            list(map(float, re.findall(r"\d+\.\d+", line))) for line in capsys.readouterr().out.splitlines()
        ]

    return run


@pytest.mark.slow
def test_only_snake_extrapolates(run):
    _, relu, tanh, snake, _ = run("snake_extrapolation")
    assert max(relu[0], tanh[0], snake[0]) < 0.2
    assert snake[1] < 0.1
    assert min(relu[1], tanh[1]) > 0.5


@pytest.mark.slow
def test_both_language_models_learn(run):
    _, sru, lstm, _ = run("sru_language_model", "--seconds", "3")
    assert max(sru[-1], lstm[-1]) < 4  # guessing scores ln(256) = 5.5


@pytest.mark.slow
@pytest.mark.long
def test_the_cyclic_net_beats_the_plain_one(run):
    plain, cyclic, _ = run("cyclic_fashion")
    assert cyclic[0] > max(plain[0], 0.83)
    assert plain[1] < 90 < 99.5 < cyclic[1]


@pytest.mark.slow
@pytest.mark.long
def test_r1_settles_the_point_and_both_gans_draw_the_ring(run):
    _, point, point_with_r1, ring, ring_with_r1, _ = run("r1_penalty")
    assert point_with_r1[0] < 0.01 < 0.5 < point[0]
    assert max(ring[0], ring_with_r1[0]) < 0.06


def test_the_penalty_pulls_the_point_in():
    nn.seed(0)
    *_, points = r1_penalty.play(r1_penalty.point_game(), gamma=0.3, steps=800)
    assert np.abs(points).max() < 0.02


def test_the_distance_from_a_ring():
    angles = np.linspace(0, 2 * np.pi, 1000, endpoint=False)
    ring = np.stack([np.cos(angles), np.sin(angles)], 1)
    assert r1_penalty.distance_from_ring(ring, 1) < 0.005
    assert r1_penalty.distance_from_ring(ring, 0) == pytest.approx(2 / np.pi, abs=0.005)


def test_the_text_is_split_into_bytes_for_training_and_testing():
    training, test = sru_language_model.passages()
    assert 5 * len(test) < len(training) < 15 * len(test)
    assert b" the " in training.astype(np.uint8).tobytes()


@pytest.mark.parametrize("steps", ["0", "-3", "1e3", "many"])
def test_a_bad_count_is_refused(run, capsys, steps):
    with pytest.raises(SystemExit):
        run("r1_penalty", "--steps", steps)
    assert "whole number of at least 1" in capsys.readouterr().err
