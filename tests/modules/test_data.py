import json

import numpy as np
import pytest

import litenn as nn

ROWS = np.arange(10)


def one_pass(batches):
    return [batch[0].numpy().tolist() for batch in batches]


def test_each_pass_has_all_rows_in_a_new_order_and_keeps_pairs():
    batches = nn.data.Batches(ROWS, -ROWS, batch_size=4)
    first, second = one_pass(batches), one_pass(batches)
    assert (len(batches), [len(each) for each in first]) == (3, [4, 4, 2])
    assert sorted(np.concatenate(first)) == ROWS.tolist()
    assert first != second
    assert all((x.numpy() == -y.numpy()).all() for x, y in batches)


def test_in_order_without_the_last():
    assert one_pass(nn.data.Batches(ROWS, batch_size=4, shuffle=False, drop_last=True)) == [
        [0, 1, 2, 3],
        [4, 5, 6, 7],
    ]


def test_shards_are_equal_and_disjoint():
    shards = [one_pass(nn.data.Batches(ROWS, shard=(rank, 3)))[0] for rank in range(3)]
    assert [len(each) for each in shards] == [3, 3, 3]
    assert len(set(np.concatenate(shards))) == 9


@pytest.mark.parametrize("taken", [1, 3])
def test_resumes_where_its_state_was_taken(taken):
    batches, resumed = (nn.data.Batches(ROWS, batch_size=4) for _ in range(2))
    running = iter(batches)
    for _ in range(taken):
        next(running)
    resumed.load_state(json.loads(json.dumps(batches.state())))
    rest = one_pass(running) + one_pass(batches)
    assert (one_pass(resumed) + one_pass(resumed))[: len(rest)] == rest


def test_errors():
    with pytest.raises(ValueError, match=r"equal length.*\(10,\), \(9,\)"):
        nn.data.Batches(ROWS, ROWS[1:])
    with pytest.raises(ValueError, match="batch_size=4"):
        nn.data.Batches(ROWS).load_state(nn.data.Batches(ROWS, batch_size=4).state())
