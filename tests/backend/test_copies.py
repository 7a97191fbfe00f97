"""Copies keep their place in the queue's order, whether the driver makes them or the host itself."""

import numpy as np
import pytest
from checks import assert_close, normal

import litenn as nn
from litenn.backend import copies, pocl
from litenn.backend.opencl import cl


@pytest.fixture(params=["as the device prefers", "queued"])
def either_way(request, device, monkeypatch):
    if request.param == "queued":
        monkeypatch.setattr(device.runtime._copies, "shares_memory", False)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int32", "uint8", "bool"])
def test_arrays_and_their_parts_come_back(either_way, dtype):
    for shape in ((), (0, 3), (5, 7), (3, 100_000)):
        array = (np.arange(np.prod(shape)) % 5).reshape(shape).astype(dtype)
        x = nn.tensor(array, dtype)
        assert x.numpy().tobytes() == array.tobytes()
        assert not shape or x[1:].numpy().tobytes() == array[1:].tobytes()


def test_a_download_is_a_copy(either_way):
    first = nn.tensor([1.0, 2.0]).numpy()
    second = nn.tensor([3.0, 4.0])  # in the same block
    second.numpy()[0] = 0
    assert (first.tolist(), second.numpy().tolist()) == ([1, 2], [3, 4])


def test_an_upload_does_not_overtake_the_last_reader_of_its_block(either_way):
    matrix = normal(300, 300)
    for _ in range(3):
        x = nn.tensor(matrix)
        product = x @ x
        del x
        nn.tensor(np.zeros_like(matrix))
        assert_close(product, matrix @ matrix)


def test_a_bad_index_raises_at_the_next_read(either_way):
    pick = nn.jit(lambda x, index: x[index].sum())
    assert pick(np.ones(3), np.int32([2])).item() == 1
    with pytest.raises(IndexError):
        pick(np.ones(3), np.int32([3])).item()
    assert pick(np.ones(3), np.int32([0])).item() == 1


def test_pocl_on_a_cpu_queues_no_copy_for_a_call_and_its_answer(device, monkeypatch):
    if not (pocl.is_pocl(device.handle) and device.handle.type & cl.device_type.CPU):
        pytest.skip("other drivers make the copies")
    pick = nn.jit(lambda x, index: x[index].sum())
    pick(np.ones(3), np.int32([0])).item()
    for name in ("_read", "_write"):
        monkeypatch.delattr(copies, name)
    assert pick(np.arange(3.0), np.int32([2])).item() == 2
