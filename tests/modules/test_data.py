import json
import math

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


def sharded(count, size, **options):
    return [nn.data.Batches(np.arange(count), shard=(rank, size), **options) for rank in range(size)]


@pytest.mark.parametrize("batch_size", [1, 2, 5])
def test_shards_hold_each_row_once_in_as_many_batches(batch_size):
    for count in range(20):
        shards = sharded(count, 3, batch_size=batch_size)
        passes = [one_pass(each) for each in shards]
        batches = [batch for each in passes for batch in each]
        assert sorted(row for batch in batches for row in batch) == list(range(count))
        assert {len(each) for each in shards + passes} == {math.ceil(count / (3 * batch_size))}
        assert all(len(batch) <= batch_size for batch in batches)
        assert all(batches) or batch_size == 1 or count < 3


@pytest.mark.parametrize(("drop_last", "sizes"), [(False, [[8, 4, 5], [8, 4, 4]]), (True, [[8, 8], [8, 8]])])
def test_one_row_over_makes_no_tiny_batch(drop_last, sizes):
    shards = sharded(33, 2, batch_size=8, drop_last=drop_last)
    assert [[len(batch) for batch in one_pass(each)] for each in shards] == sizes


def test_a_sharded_state_goes_on_with_the_rows_that_it_has_not_seen():
    shards = sharded(9, 2, batch_size=2, shuffle=False)
    for each in shards:
        each.load_state({"seed": 0, "epoch": 0, "position": 1, "rows": 9, "batch_size": 2, "shards": 2})
    assert [one_pass(each) for each in shards] == [[[4], [6, 8]], [[5], [7]]]


def test_taking_the_state_changes_no_pass():
    def run(look):
        batches, seen = nn.data.Batches(ROWS, batch_size=4, seed=0), []
        for _ in batches:
            look(batches)
            seen.append(one_pass(batches))
        next(iter(batches))
        look(batches)
        return [*seen, one_pass(batches)]

    seen = run(nn.data.Batches.state)
    assert seen == run(len)
    assert [len(each) for each in seen] == [3] * 4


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


def test_a_data_set_is_pointed_to_loader():
    class Squares:
        def __len__(self):
            return 3

        def __getitem__(self, index):
            return [0, 1, 4][index]

    for dataset in (Squares(), type("Listed", (Squares, list), {})()):
        with pytest.raises(TypeError, match=r"other values each time.*Loader"):
            nn.data.Batches(dataset)
    assert one_pass(nn.data.Batches(np.asarray(Squares()), shuffle=False)) == [[0, 1, 4]]
    with pytest.raises(ValueError, match="Loader"):
        nn.data.Batches([(np.ones(3), 0)] * 2)


def test_sequences_are_padded_in_their_own_type():
    padded, lengths = nn.data.pad_sequences(iter([[7], [], (8, 9, 10)]), value=-1, multiple=2)
    np.testing.assert_array_equal(padded, [[7, -1, -1, -1], [-1] * 4, [8, 9, 10, -1]], strict=True)
    np.testing.assert_array_equal(lengths, np.int32([1, 0, 3]), strict=True)
    padded, _ = nn.data.pad_sequences([[], nn.ones((1, 2))], value=-np.inf)
    np.testing.assert_array_equal(padded, np.float32([[[-np.inf] * 2], [[1, 1]]]), strict=True)
    assert nn.data.pad_sequences([[1], [0.5]])[0].tolist() == [[1], [0.5]]
    assert nn.data.pad_sequences([[], []])[0].shape == (2, 0)


@pytest.mark.parametrize(
    ("sequences", "value", "error", "message"),
    [
        ([], 0, ValueError, "no sequences"),
        ([[1], 2], 0, TypeError, "sequence 1 must be"),
        ([["a", "b"]], 0, TypeError, "sequence 0 must be"),
        ([np.ones((2, 3)), np.ones((2, 1))], 0, ValueError, r"sequence 1 has the shape \(2, 1\)"),
        ([[[1], [1, 2]]], 0, ValueError, "items of sequence 0"),
        ([np.uint8([1])], -1, ValueError, "-1 does not fit.*uint8"),
        ([[1]], np.nan, ValueError, "nan does not fit"),
    ],
)
def test_what_cannot_be_padded(sequences, value, error, message):
    with pytest.raises(error, match=message):
        nn.data.pad_sequences(sequences, value)
