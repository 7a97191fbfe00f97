"""LSTM and GRU with `lengths`, against PyTorch's on a packed sequence."""

import pytest
from checks import integers, normal
from test_peer_modules import compare, same_names, torch  # noqa: F401

import litenn as nn

pytestmark = pytest.mark.peer


@pytest.mark.parametrize("kind", ["LSTM", "GRU"])
@pytest.mark.parametrize(
    ("width", "rows", "bidirectional", "batch_first"),
    [(6, 3, True, False), (16, 13, False, True), (21, 1, True, True)],
)
def test_a_packed_sequence(torch, kind, width, rows, bidirectional, batch_first):  # noqa: F811
    steps, options = 5, {"bidirectional": bidirectional, "batch_first": batch_first}
    lengths, packing = integers(rows, low=1, high=steps + 1), torch.nn.utils.rnn

    def as_state(states):
        return states if kind == "LSTM" else states[0]

    class Ours(getattr(nn, kind)):
        def forward(self, x, *states):
            return super().forward(x, as_state(states), lengths)

    def their_call(x, *states):
        packed = packing.pack_padded_sequence(x, torch.tensor(lengths), batch_first, enforce_sorted=False)
        output, last = theirs(packed, as_state(states))
        return packing.pad_packed_sequence(output, batch_first, total_length=steps)[0], last

    ours, theirs = Ours(4, width, 2, **options), getattr(torch.nn, kind)(4, width, 2, **options)
    x = normal(rows, steps, 4) if batch_first else normal(steps, rows, 4)
    states = normal(1 + (kind == "LSTM"), 2 + 2 * bidirectional, rows, width)
    compare(torch, ours, their_call, same_names(ours, theirs), x, *states)
