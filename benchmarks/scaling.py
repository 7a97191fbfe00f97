"""What the gradient exchange costs on two ranks of one core each, and what that predicts for clusters."""

import argparse
import json
import math
import os
import statistics
import subprocess
import sys
import time
from typing import NamedTuple

from nets import NETS, Size
from steps import make_net, our_step
from timing import BURSTS, SECONDS_A_BURST, burst_ms, print_heading, print_row

import litenn as nn
from litenn.distributed.buckets import bucket_places

MACHINES = (8, 64)
GIGABITS = (1, 10, 100)
LATENCY_MS = 0.05  # of one message; assumed, not measured


class Costs(NamedTuple):
    device: str
    megabytes: float
    buckets: int
    alone_ms: float  # with no exchange, while the other rank sleeps
    plain_ms: float  # with no exchange, both ranks at once
    synchronized_ms: float


def measure_on_this_rank(names: list[str]) -> None:
    world = nn.distributed.init()
    device = nn.devices.get_current()

    def together(step, count: int) -> float:
        world.barrier()
        return world.mean(burst_ms(step, nn.devices.wait, count)).item()  # so all agree on counts

    def in_turns(step, count: int) -> float:
        for turn in range(world.size):
            world.barrier()
            if turn == world.rank:
                own = burst_ms(step, nn.devices.wait, count)
            else:
                time.sleep(1.5 * SECONDS_A_BURST)  # waiting in MPI would keep a core busy
        return world.mean(own).item()

    for name in names:
        net = make_net(name, Size(on_gpu=not device.traits.is_cpu))
        plain, synchronized = our_step(net), our_step(net, world.synchronize)
        for step in (plain, synchronized):
            together(step, 3)
        count = max(2, int(1e3 * SECONDS_A_BURST / together(synchronized, 2)))
        # The three alternate, so that a change in the machine's pace touches all alike.
        rounds = [
            (in_turns(plain, count), together(plain, count), together(synchronized, count))
            for _ in range(BURSTS)
        ]
        sizes = [each.size for each in net.ours.trainables()]
        times = map(statistics.median, zip(*rounds))
        if world.rank == 0:
            print(json.dumps(Costs(device.name, 4e-6 * sum(sizes), len(bucket_places(sizes)), *times)))


def launch_two_ranks(names: list[str]) -> list[Costs]:
    """Each rank is tied to one core, and PoCL to one thread."""
    command = ["mpiexec"]
    for core in sorted(os.sched_getaffinity(0))[:2]:
        command += ["-n", "1", "taskset", "-c", str(core), sys.executable, __file__, "--as-rank", *names, ":"]
    one_thread = {"POCL_MAX_PTHREAD_COUNT": "1", "POCL_CPU_MAX_CU_COUNT": "1", "OMP_NUM_THREADS": "1"}
    environment = {"LITENN_DEVICE": "0"} | os.environ | one_thread
    lines = subprocess.check_output(command[:-1], env=environment, text=True).splitlines()
    return [Costs(*json.loads(line)) for line in lines if line.startswith('["')]


def estimate(costs: Costs, machines: int, gigabits: int) -> float:
    """The measured step of two ranks, plus an all-reduce that overlaps nothing."""
    wire_ms = 2 * (machines - 1) / machines * 8 * costs.megabytes / gigabits
    waiting_ms = 2 * (costs.buckets + 1) * math.log2(machines) * LATENCY_MS
    return costs.alone_ms / (costs.synchronized_ms + wire_ms + waiting_ms)


def report(names: list[str]) -> None:
    results = list(zip(names, launch_two_ranks(names), strict=True))
    print(f"Measured on {results[0][1].device}, with one core and the net's whole batch for each rank:\n")
    print_heading(
        "Net", "Gradients, MB", "One rank, ms", "Two ranks, ms", "The exchange's share", "Efficiency"
    )
    for name, costs in results:
        print_row(
            name,
            f"{costs.megabytes:.1f}",
            f"{costs.alone_ms:.1f}",
            f"{costs.synchronized_ms:.1f}",
            f"{1 - costs.plain_ms / costs.synchronized_ms:.0%}",
            f"{costs.alone_ms / costs.synchronized_ms:.0%}",
        )
    print(f"\n**An estimate** of the efficiency on such machines, at {1e3 * LATENCY_MS:.0f} µs a message:\n")
    clusters = [(machines, gigabits) for machines in MACHINES for gigabits in GIGABITS]
    print_heading("Net", *(f"{machines} on {gigabits} Gbit/s" for machines, gigabits in clusters))
    for name, costs in results:
        print_row(name, *(f"{estimate(costs, *each):.0%}" for each in clusters))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("nets", nargs="*", default=list(NETS), help=f"any of {', '.join(NETS)}")
    parser.add_argument("--as-rank", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if unknown := [name for name in options.nets if name not in NETS]:
        parser.error(f"unknown nets {unknown}; there are {', '.join(NETS)}")
    if not options.as_rank and len(os.sched_getaffinity(0)) < 2:
        parser.error("two ranks need two cores")
    (measure_on_this_rank if options.as_rank else report)(options.nets)
