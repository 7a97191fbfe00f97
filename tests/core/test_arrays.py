"""Data as users hold it gives the clean result, or an error that names the cause."""

import decimal

import ml_dtypes
import numpy as np
import pandas as pd
import pytest
from checks import assert_close

import litenn as nn

CLEAN = np.arange(6.0).reshape(3, 2)
FRAME = pd.DataFrame(CLEAN, index=[7, 3, 5], columns=["é", "b"])


def in_records():
    records = np.zeros((3, 2), [("flag", "u1"), ("value", ">f8")])  # neither aligned nor native
    records["value"] = CLEAN
    return records["value"]


HELD = {
    "Fortran order": np.asfortranarray(CLEAN),
    "reversed": CLEAN[::-1, ::-1].copy()[::-1, ::-1],
    "read-only": np.frombuffer(CLEAN.tobytes()).reshape(3, 2),
    "a field of records": in_records(),
    "masked, with no gap": np.ma.array(CLEAN),
    "a memoryview": memoryview(CLEAN),
    "bfloat16": CLEAN.astype(ml_dtypes.bfloat16),
    **{code: CLEAN.astype(code) for code in (">f4", "f2", "g", "i1", ">i2", ">i8", "u1", "u2", "u8", "O")},
    "decimals": [[decimal.Decimal(each) for each in row] for row in CLEAN],
    "a frame": FRAME,
    "mixed columns": FRAME.astype({"é": "Int64", "b": "Float32"}),
    "categories": FRAME.astype("category"),
    "a column of rows": pd.Series(list(CLEAN), index=[7, 3, 5]),
}


@pytest.mark.parametrize("name", HELD)
def test_each_way_in_gives_the_clean_result(name, tmp_path):
    held, weight = HELD[name], nn.tensor(CLEAN)
    ((batch,),) = nn.data.Batches(held, shuffle=False)
    for result in (nn.tensor(held), batch, nn.Tensor((3, 2)).assign(held)):
        assert np.array_equal(result, CLEAN)
    for result in (weight * held, held * weight):
        assert_close(result.numpy(), CLEAN * CLEAN)
    if hasattr(held, "__array__"):
        assert np.array_equal(nn.jit(lambda x: x)(held), CLEAN)
        nn.save(tmp_path / "file", {"x": held})
        assert np.array_equal(nn.load(tmp_path / "file")["x"], CLEAN)


@pytest.mark.parametrize("dtype", ["int64", "Int8", "category", "object", ">i2"])
def test_a_column_serves_as_labels_and_indices_by_position(dtype):
    labels = np.array([1, 0, 1], dtype) if dtype == ">i2" else pd.Series([1, 0, 1], [2, 1, 0], dtype)
    assert_close(nn.one_hot(labels, 2), np.eye(2)[[1, 0, 1]])
    assert_close(nn.tensor(CLEAN)[labels], CLEAN[[1, 0, 1]])


def test_a_later_change_to_the_array_is_not_seen():
    array = CLEAN.astype(np.float32)
    x = nn.tensor(array)
    array[:] = -1
    assert_close(x, CLEAN)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (pd.Series([True, None], dtype="boolean"), r"<NA> at \[1\]. Fill in missing"),
        ([[1.0, 2.0], [None, 3.0]], r"None at \[1, 0\]"),
        (pd.DataFrame({"a": [1.5, 2.0], "b": [3, "4,5"]}), r"'4,5' at \[1, 1\]"),
        (pd.Series(["cat", "dog"], dtype="category"), "the str 'cat'"),
        (np.array(["1.5"]), "this is text"),
        (pd.Series(pd.to_datetime(["2024-01-01"])), "turn times into numbers"),
        (np.ones(2, complex), "imaginary"),
        (np.zeros(2, [("a", "f4"), ("b", "f4")]), "pick one field"),
        (np.ma.array([1, 2], mask=[0, 1]), "filled"),
        (np.array([2**40]), "1099511627776 does not fit int32"),
        (np.array([np.inf, -1e40, 1.0]), r"-1e\+40 does not fit float32"),
        ([2**70], "too large for int32"),
        ([[1, 2], [3]], "inhomogeneous"),
        (np.zeros([1] * 9), "at most 8 axes"),
        ({"a": 1}, "not the dict"),
    ],
)
def test_what_is_no_array_of_numbers_is_named(data, message):
    with pytest.raises((TypeError, ValueError), match=message):
        nn.tensor(data)
    if not isinstance(data, dict):
        with pytest.raises((TypeError, ValueError), match=message):
            list(nn.data.Batches(data, shuffle=False))


@pytest.mark.parametrize(
    "make",
    [
        lambda: nn.tensor([1.0], "float64"),
        lambda: nn.zeros(2, np.float64),
        lambda: nn.ones(2).astype(CLEAN.dtype),
        lambda: nn.Dense(1, 1).astype("double"),
        lambda: nn.arange(2, dtype=ml_dtypes.float8_e4m3fn),
    ],
)
def test_a_float_type_that_litenn_lacks_cannot_be_named(make):
    with pytest.raises(TypeError, match=r"litenn has no float(64|8)"):
        make()


def test_names_that_can_lose_no_value_stay():
    names = [float, "float", ">f4", int, "int64", np.int16]
    assert [nn.tensor([1], name).dtype.name for name in names] == ["float32"] * 3 + ["int32"] * 3


def test_only_16_bits_round_a_finite_number_to_infinity():
    largest = float(np.finfo(np.float32).max)
    assert nn.tensor([largest * (1 + 1e-9), -np.inf]).tolist() == [largest, -np.inf]
    assert nn.tensor([1e5], "float16").tolist() == [np.inf]
    for make in (
        lambda: nn.ones(2) * 1e39,
        lambda: nn.full(2, 10**39, "float32"),
        lambda: nn.ones(2).assign(1e39),
    ):
        with pytest.raises(ValueError, match="does not fit float32"):
            make()
