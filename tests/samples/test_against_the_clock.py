import re
import sys

import against_the_clock
import clock
import clock_recipe
import numpy as np
import pytest

SHORT = ["--epochs", "2", "--width", "8"]


def test_each_epoch_has_each_image_once():
    options = clock_recipe.parser("").parse_args(["--epochs", "3", "--batch-size", "4"])
    batches = clock_recipe.batches(10, options)
    assert batches.shape == (7, 4)
    assert np.sort(batches.ravel()[:20].reshape(2, 10)).tolist() == [list(range(10))] * 2


@pytest.mark.slow
def test_a_short_run_learns(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["against_the_clock.py", *SHORT])
    against_the_clock.main()
    assert float(re.search(r"test accuracy (\S+) after [\d.]+ s", capsys.readouterr().out)[1]) >= 0.75


@pytest.mark.peer
def test_the_twin_in_pytorch_learns_as_much(tmp_path):
    ours, theirs = (clock.timed([script, *SHORT], str(tmp_path)) for script in (clock.SAMPLE, clock.TWIN))
    assert ours.accuracy == pytest.approx(theirs.accuracy, abs=0.03)
