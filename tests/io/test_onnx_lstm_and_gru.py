import numpy as np
import onnx
import pytest
from checks import normal
from onnx_checks import assert_file_gives, leaves

import litenn as nn


@pytest.mark.parametrize(
    ("kind", "has_state"), [(nn.GRU, True), pytest.param(nn.LSTM, False, marks=pytest.mark.slow)]
)
def test_lengths_and_a_leading_batch_at_other_sizes(kind, has_state, tmp_path):
    def inputs(lengths, steps):
        state = normal(4, len(lengths), 3) if has_state else None
        return normal(len(lengths), steps, 4), state, np.array(lengths, np.int32)

    model, path = kind(4, 3, 2, bidirectional=True, dropout=0.5, batch_first=True), tmp_path / "model.onnx"
    nn.onnx.export(model, inputs([3, 1], 3), path)
    assert [node.op_type for node in onnx.load(path).graph.node].count(kind.__name__) == 2
    model.set_training(False)
    given = inputs([2, 0, 4, 5, 1, 5], 5)
    assert_file_gives(path, [x for x in given if x is not None], leaves(nn.jit(model)(*given)))
