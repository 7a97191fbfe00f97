"""Time a training step in litenn and in PyTorch, in one run, on the current device."""

import argparse
import gc
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from first_step import cold, first_step
from known_nets import KNOWN_NETS
from nets import NETS, Net, Size
from steps import GRAPH_WARM_UP, make_net, our_step, their_step
from timing import announce_devices, our_ms, print_heading, print_row, settle, their_ms

import litenn as nn

STEPS_COMPARED = GRAPH_WARM_UP + 1
TOLERANCE = 0.02  # a few steps of training magnify differences in rounding

# Each precision of ours, and the modes of PyTorch that it is compared with.
CONTESTS = {"cpu": {"float32": ["eager"]}, "cuda": {"float32": ["eager"], "tf32": ["graph", "compiled"]}}


def losses(step: Callable[[], Any], count: int) -> list[float]:
    return [step().item() for _ in range(count)]


def contest(net: Net, precision: str, modes: list[str], device: str) -> list[str]:
    """Our time, then each of theirs with the ratio. All must give the same losses from the same weights."""
    with nn.precision(precision):
        step = our_step(net)
        expected, ours = losses(step, STEPS_COMPARED), our_ms(step)
    cells = [f"{ours:.3g}"]
    for mode in modes:
        their, taken = their_step(net, device, mode), 0 if mode == "eager" else GRAPH_WARM_UP
        found = losses(their, STEPS_COMPARED - taken)
        np.testing.assert_allclose(found, expected[taken:], TOLERANCE, err_msg=f"the {mode} losses differ")
        theirs = their_ms(their, device)
        cells.append(f"{theirs:.3g} (**{ours / theirs:.2f}**)")
    return cells


def their_peak_bytes(net: Net) -> int:
    gc.collect()
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    losses(their_step(net, "cuda"), 2)
    return torch.cuda.max_memory_allocated() - before


def footprint(name: str, net: Net, device: str) -> list[str]:
    peaks = [cold(first_step, name).peak_bytes, *([their_peak_bytes(net)] if device == "cuda" else [])]
    return [" / ".join(f"{peak / 2**20:.0f}" for peak in peaks)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "nets", nargs="*", default=[*NETS, "graph", "convnext"], help=f"any of {', '.join(NETS | KNOWN_NETS)}"
    )
    names = parser.parse_args().nets
    if unknown := set(names) - set(NETS | KNOWN_NETS):
        parser.error(f"there is no net called {', '.join(unknown)}")
    device = announce_devices()
    contests, on_gpu = CONTESTS[device], not nn.devices.get_current().traits.is_cpu
    print("Milliseconds a step. In brackets, litenn's time over PyTorch's.\n")
    sides = [
        side
        for precision, modes in contests.items()
        for side in (f"litenn, {precision}", *(f"PyTorch, {mode}" for mode in modes))
    ]
    peak = "Peak MB" + ", ours / eager" * (device == "cuda")
    print_heading("Net", *sides, "Launches", peak)

    def times(net: Net, compiles: bool) -> list[str]:
        cells = []
        for precision, modes in contests.items():
            cells += contest(net, precision, modes if compiles else modes[:1], device)
        return cells + [""] * (len(sides) - len(cells))

    for name in names:
        net = make_net(name, Size(on_gpu))
        print_row(name, *times(net, net.compiles), settle(our_step(net)), *footprint(name, net, device))
    for name in names:
        net = make_net(name, Size(on_gpu, is_round=False))
        print_row(f"{name}, odd sizes", *times(net, compiles=False), settle(our_step(net)), "")


if __name__ == "__main__":
    main()
