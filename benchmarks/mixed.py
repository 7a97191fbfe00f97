"""Time a training step in "mixed" precision beside PyTorch at its best: compiled, in bfloat16, as a graph."""

import argparse
import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import torch
from known_nets import KNOWN_NETS
from nets import NETS, Size
from steps import GRAPH_WARM_UP, make_net, our_step, their_step
from timing import announce_devices, our_ms, print_heading, print_row, settle, their_ms
from training import STEPS_COMPARED, TOLERANCE, losses

import litenn as nn

ODD = ", odd sizes"
ROWS = [*NETS, *(name + ODD for name in NETS), *KNOWN_NETS]


def contest(row: str) -> list[object]:
    """In a process of its own, as neither side's peak of memory ever falls."""
    net = make_net(row.removesuffix(ODD), Size(on_gpu=True, is_round=not row.endswith(ODD)))
    original_weights = nn.memory_stats().in_use  # the step trains a copy
    with nn.precision("mixed"):
        step, their = our_step(net), their_step(net, "cuda", "best")
        expected, found = losses(step, STEPS_COMPARED), losses(their, STEPS_COMPARED - GRAPH_WARM_UP)
        np.testing.assert_allclose(found, expected[GRAPH_WARM_UP:], TOLERANCE, err_msg="the losses differ")
        ours, theirs = our_ms(step), their_ms(their, "cuda")
        launches = settle(step)
    peaks = nn.memory_stats().peak - original_weights, torch.cuda.max_memory_allocated()
    times = f"{ours:.3g}", f"{theirs:.3g} (**{ours / theirs:.2f}**)"
    return [row, *times, launches, " / ".join(f"{peak / 2**20:.0f}" for peak in peaks)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", default=ROWS, help=f"any of {'; '.join(ROWS)}")
    rows = parser.parse_args().rows
    if unknown := set(rows) - set(ROWS):
        parser.error(f"there is no net called {', '.join(unknown)}")
    if announce_devices() != "cuda":
        print("This comparison needs an NVIDIA card.")
        return
    print("Milliseconds a step. In brackets, litenn's time over PyTorch's.\n")
    print_heading("Net", "litenn, mixed", "PyTorch, best", "Launches", "Peak MB, ours / best")
    for row in rows:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            print_row(*process.submit(contest, row).result())


if __name__ == "__main__":
    main()
