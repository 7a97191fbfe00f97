"""Time a net's first training step in a fresh process, and find its peak memory."""

import json
import os
import subprocess
import sys
import time
from typing import NamedTuple

from nets import Size
from steps import make_net, our_step

import litenn as nn


class FirstStep(NamedTuple):
    seconds: float
    peak_bytes: int


def first_step(name: str, cache: str) -> FirstStep:
    """litenn and the drivers keep what they compile in the folder `cache`. If empty, the start is cold."""
    folders = dict.fromkeys(("LITENN_CACHE", "POCL_CACHE_DIR", "CUDA_CACHE_PATH"), cache)
    printed = subprocess.check_output([sys.executable, __file__, name], env=os.environ | folders)
    return FirstStep(*json.loads(printed))


def main(name: str) -> None:
    net = make_net(name, Size(on_gpu=not nn.devices.get_current().traits.is_cpu))
    original_weights = nn.memory_stats().in_use  # the step trains a copy
    step = our_step(net)
    start = time.perf_counter()
    step().item()
    seconds = time.perf_counter() - start
    step().item()
    print(json.dumps(FirstStep(seconds, nn.memory_stats().peak - original_weights)))


if __name__ == "__main__":
    main(sys.argv[1])
