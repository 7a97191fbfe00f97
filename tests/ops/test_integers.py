"""int32 arithmetic is right or raises, and uint32 wraps around."""

import functools
import operator
import pickle

import numpy as np
import pytest
from checks import assert_close, counting
from emitted import FAMILIES, dry_run, rows_of
from onnx_checks import assert_file_gives

import litenn as nn

LEAST, MOST = -(2**31), 2**31 - 1
BELOW_2_31, BELOW_2_32 = 2.0**31 - 128, 2.0**32 - 256  # the nearest floats
INT, FLOAT = np.int32, np.float32


def cast_to(dtype):
    return lambda a, b: a.astype(dtype)


# Each has a function and its operands' type, the pairs that only just fit, and those that do not.
EDGES = {
    "add": (operator.add, INT, [(MOST - 5, 5), (LEAST, MOST)], [(MOST, 1), (LEAST, -1), (LEAST, LEAST)]),
    "subtract": (operator.sub, INT, [(-1, MOST), (LEAST, LEAST)], [(0, LEAST), (LEAST, 1)]),
    "multiply": (operator.mul, INT, [(-(2**16), 2**15), (0, LEAST)], [(2**16, 2**15), (2**16, 2**16)]),
    "power": (operator.pow, INT, [(-2, 31), (-1, MOST), (3, 19)], [(2, 31), (3, 20), (2, 64), (MOST, MOST)]),
    "floor_divide": (operator.floordiv, INT, [(LEAST, 1), (MOST, -1)], [(LEAST, -1)]),
    "negative": (lambda a, b: -a, INT, [(MOST, 0)], [(LEAST, 0)]),
    "abs": (lambda a, b: abs(a), INT, [(-MOST, 0)], [(LEAST, 0)]),
    "power of 3": (lambda a, b: a**3, INT, [(-1290, 0)], [(1291, 0), (2**16, 0)]),
    "astype int32": (cast_to("int32"), FLOAT, [(LEAST, 0), (BELOW_2_31, 0)], [(2**31, 0), (np.nan, 0)]),
    "astype uint8": (cast_to("uint8"), FLOAT, [(-0.9, 0), (255.9, 0)], [(-1, 0), (256, 0)]),
    "astype uint32": (cast_to("uint32"), FLOAT, [(BELOW_2_32, 0)], [(-1, 0), (2**32, 0), (np.inf, 0)]),
    "astype back": (lambda a, b: a.astype("uint32").astype("int32"), INT, [(MOST, 0)], [(-1, 0)]),
    "less": (lambda a, b: a < b.astype("uint32"), INT, [(0, 1), (MOST, 0)], [(-1, 1)]),
}


@functools.cache
def all_edges(traits):
    """One jitted function for all, as building kernels is the slow part. Most operands are harmless ones."""
    jitted = nn.jit(lambda given: {name: EDGES[name][0](*pair) for name, pair in given.items()})

    def run(name, pair):
        given = {each: list(np.ones((2, 37), dtype)) for each, (_, dtype, *_) in EDGES.items()}
        given[name][0][29], given[name][1][29] = pair
        return jitted(given)[name].numpy()[29]

    return run


@pytest.mark.usefixtures("each_style")
@pytest.mark.parametrize("name", EDGES)
def test_a_result_is_exact_up_to_the_edge_and_raises_beyond(name, device):
    run, (function, dtype, fitting, too_large) = all_edges(device.traits), EDGES[name]
    for pair in fitting:
        assert run(name, pair) == function(*np.array(pair, np.int64 if dtype is INT else np.float64))
    for pair in too_large:
        with pytest.raises(OverflowError, match=rf"{name.split()[0]} at .*test_integers.py:\d+: .*int(32|8)"):
            run(name, pair)


def test_eager_ops_raise_at_the_next_read_and_only_once():
    seconds = nn.tensor([40_000, 7]) * 86_400
    with pytest.raises(OverflowError, match=r"multiply at .*test_integers.py"):
        (seconds - 1).numpy()
    assert (nn.tensor([20_000, 7]) * 86_400).tolist() == [1_728_000_000, 604_800]


@pytest.mark.parametrize(
    ("call", "error"),
    [
        (lambda x: 7 // x, ZeroDivisionError),
        (lambda x: x.astype("uint32") % 0, ZeroDivisionError),
        (lambda x: 2 ** (x - 1), ValueError),
    ],
)
def test_integers_have_no_quotient_by_zero_and_no_negative_power(call, error):
    with pytest.raises(error, match="integer"):
        call(nn.tensor([3, 0])).numpy()


@pytest.mark.parametrize(
    ("op", "call", "fitting", "too_large"),
    [
        ("matmul", lambda x: x @ x, [2**15, 2**15 - 1, 0], [2**15, 2**15, 0]),
        # In floats, the middle term is lost between the two that cancel.
        ("matmul", lambda x: x @ abs(x), [5, 7, -5], [2**30, 2**16, -(2**30)]),
        ("einsum", lambda x: nn.einsum("i,i", x, x), [2**15, 2**15 - 1, 0], [2**15, 2**15, 0]),
        ("fold2d", lambda x: nn.fold2d(x.reshape(1, 2, 2), (1, 3), (1, 2)), [1, MOST, 0, 1], [1, MOST, 1, 1]),
    ],
)
def test_sums_of_products_and_of_windows_raise_too(op, call, fitting, too_large):
    assert call(nn.tensor(fitting)).numpy().min() > 0
    with pytest.raises(OverflowError, match=op):
        call(nn.tensor(too_large)).numpy()


def test_a_scan_raises_for_the_step_that_overflows():
    def factorial(n):
        return nn.scan(lambda product, k: (product * k, None), 1, nn.arange(1, n + 1))[0].item()

    assert factorial(12) == 479_001_600
    with pytest.raises(OverflowError, match="multiply"):
        factorial(13)


def test_a_check_takes_no_launch_and_an_unused_result_no_check():
    @nn.jit
    def scaled(ids, x):
        _ = ids * ids * ids
        return ((x @ x).astype("int32") * 3 + ids) // 2

    ids, x = nn.full((24, 24), 2**20), nn.ones((24, 24))
    scaled(ids, x)
    with counting() as counts:
        assert (scaled(ids, x).numpy() == 36 + 2**19).all()
    assert counts.launches == 1
    with pytest.raises(OverflowError, match="multiply"):
        scaled(ids, x * 2**13).numpy()


@pytest.mark.parametrize("family", FAMILIES)
def test_litenns_own_indices_are_not_checked(family):
    with dry_run("gpu") as sources:
        for row in rows_of(family):
            if all(x.dtype == np.float32 for x in row.inputs) and "astype" not in row.name:
                row.function(*map(nn.tensor, row.inputs))
        nn.jit(lambda x, ids: (x[ids, ids], nn.randint(LEAST, MOST, 3), nn.arange(-9, 9, 2)))(
            np.eye(2), [[0]]
        )
    assert [source.name for source in sources if "_fails" in source.text] == []


def test_a_range_may_be_wider_than_int32():
    assert nn.arange(LEAST, MOST, 2**30).tolist() == [LEAST, -(2**30), 0, 2**30]


WORDS = np.uint32([0, 1, 7, 2**31 - 1, 2**31, 3_000_000_019, 2**32 - 1, 65_537])


def on_words(lib, a, b):
    """`lib` is litenn or NumPy, whose totals need telling to stay in 32 bits."""
    kept = {} if lib is nn else {"dtype": np.uint32}
    arithmetic = [a + b, a - b, a * 2_654_435_761, -a, a**b, a // (b | 1), a % 4_000_000_007, a ^ ~b, 5 & a]
    orders = [a < b, a >= 2**31, lib.maximum(a, b), a.max(), a.argmin(), lib.sort(a), lib.where(a > b, a, 9)]
    totals = [a.sum(**kept), lib.cumsum(a, **kept), a @ b, lib.einsum("i,i", a, a)]
    return [*arithmetic, *orders, *totals, lib.pad(a, 1), a.astype("float32"), a.astype("uint8")]


@pytest.mark.usefixtures("each_style")
def test_uint32_gives_what_numpys_does():
    found = nn.jit(on_words)(nn, nn.tensor(WORDS, "uint32"), nn.tensor(WORDS[::-1], "uint32"))
    for result, expected in zip(found, on_words(np, WORDS, WORDS[::-1]), strict=True):
        assert result.dtype == expected.dtype or expected.dtype == np.int64
        assert result.tolist() == expected.tolist()


def test_uint32_exports(tmp_path):
    examples, path = [nn.tensor(WORDS, "uint32")] * 2, tmp_path / "words.onnx"
    nn.onnx.export(functools.partial(on_words, nn), examples, path, batch_axes=[None, None])
    assert_file_gives(path, (WORDS, WORDS[::-1].copy()), on_words(np, WORDS, WORDS[::-1]), 0)
    with pytest.raises(ValueError, match="no prod that wraps"):
        nn.onnx.export(nn.prod, examples[:1], path)


def test_a_hash_of_any_ids_picks_rows(tmp_path):
    ids, table = np.int32([-1, 0, 12_345, MOST]), np.arange(14, dtype=np.float32).reshape(7, 2)

    def rows(ids):
        buckets = ((ids.astype("uint32") * 2_246_822_519) ^ ids) % 7
        x = nn.tensor(table)
        return nn.embedding(buckets, x), x[buckets], nn.take_along_axis(x, buckets[:, None], 0)

    expected = [table[((each * 2_246_822_519) ^ each) % 2**32 % 7] for each in [ids.astype(np.int64)]] * 3
    for result, wanted in zip(nn.jit(rows)(ids), expected):
        assert_close(result, wanted)
    nn.onnx.export(rows, (ids,), tmp_path / "hash.onnx")
    assert_file_gives(tmp_path / "hash.onnx", ids, expected)
    assert_close(nn.jit(nn.onnx.load(tmp_path / "hash.onnx"))(ids)[0], expected[0])
    with pytest.raises(IndexError, match="2147483647 or more is out of range"):
        nn.tensor(table)[nn.tensor([2**32 - 1], "uint32")].numpy()


def test_uint32_is_had_only_by_name_and_is_kept_by_files(tmp_path):
    assert nn.tensor(WORDS[:4]).dtype == "int32"
    with pytest.raises(ValueError, match="4294967295 does not fit int32; pass dtype='uint32'"):
        nn.tensor(WORDS)
    saved, loaded = nn.Module(), nn.Module()
    saved.words, loaded.words = nn.tensor(WORDS, "uint32"), nn.zeros(len(WORDS), "uint32")
    nn.save_checkpoint(tmp_path / "words", saved)
    nn.load_checkpoint(tmp_path / "words", loaded)
    for x in (loaded.words, pickle.loads(pickle.dumps(saved.words))):
        assert x.dtype == "uint32" and x.tolist() == WORDS.tolist()
