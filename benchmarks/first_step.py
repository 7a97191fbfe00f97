"""Time a net's first training step in a fresh process, and find its peak memory."""

import math
import multiprocessing
import os
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any, NamedTuple, TypeVar

from nets import Size
from steps import make_net, our_step

import litenn as nn

T = TypeVar("T")
SHORT_BATCH = 0.6  # of a full one


class FirstStep(NamedTuple):
    seconds: float
    short_batch_seconds: float
    peak_bytes: int


def first_step(name: str) -> FirstStep:
    net = make_net(name, Size(on_gpu=not nn.devices.get_current().traits.is_cpu))
    original_weights = nn.memory_stats().in_use  # the step trains a copy
    step = our_step(net)
    seconds = _seconds(step)
    step().item()
    peak = nn.memory_stats().peak - original_weights
    if net.batch_axis is None:
        return FirstStep(seconds, math.nan, peak)
    rows = slice(max(int(SHORT_BATCH * net.x.shape[net.batch_axis]), 1))
    x, y = (nn.tensor(each[(*[slice(None)] * net.batch_axis, rows)]) for each in (net.x, net.y))
    return FirstStep(seconds, _seconds(lambda: step(x, y)), peak)


def in_new_process(cache: str, function: Callable[..., T], *arguments: Any) -> T:
    """litenn and the drivers keep what they compile in the folder `cache`."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _use_cache, (cache,)) as process:
        return process.submit(function, *arguments).result()


def cold(function: Callable[..., T], *arguments: Any) -> T:
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as empty:
        return in_new_process(empty, function, *arguments)


def _use_cache(folder: str) -> None:
    os.environ.update(dict.fromkeys(("LITENN_CACHE", "CUDA_CACHE_PATH"), folder))


def _seconds(step: Callable[[], nn.Tensor]) -> float:
    start = time.perf_counter()
    step().item()
    return time.perf_counter() - start
