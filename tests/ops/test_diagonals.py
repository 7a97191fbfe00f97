import numpy as np
import pytest
from checks import assert_close, counting, integers, normal
from onnx_checks import assert_file_gives

import litenn as nn


@pytest.mark.slow
@pytest.mark.parametrize("shape", [(0,), (3,), (0, 3), (1, 1), (2, 5), (5, 2)])
def test_every_offset(shape):
    x = integers(*shape, low=1, high=99)
    for k in range(-6, 7):
        assert_close(nn.diag(x, k), np.diag(x, k))


def test_a_diagonal_is_a_view_of_any_view():
    x = nn.tensor(normal(4, 2, 5))
    with counting() as counts:
        found = nn.diagonal(x[::-1], 2, 0, -1)
    assert counts.launches == 0
    assert_close(found, np.diagonal(x.numpy()[::-1], 2, 0, -1), 0)


def test_sizes_stay_free_under_jit_and_in_a_file(capsys, tmp_path):
    def model(x):
        print("recording")
        return nn.diag(nn.diag(x, -1) + x.sum(), -1)

    jitted = nn.jit(model)
    for x in map(normal, (20, 21, 22, 23)):
        assert_close(jitted(x), x + x.sum())
    assert capsys.readouterr().out.count("recording") == 2
    nn.onnx.export(model, normal(3), tmp_path / "diag.onnx")
    for x in map(normal, (1, 7)):
        assert_file_gives(tmp_path / "diag.onnx", x, x + x.sum())
