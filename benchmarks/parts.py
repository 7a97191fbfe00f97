"""Time the parts of a step: matrix products, passes over memory, start-up, and how costs grow with size."""

import tempfile
from functools import partial
from unittest import mock

import numpy as np
import torch
from first_step import first_step, in_new_process
from nets import Size, normal
from steps import make_net, our_step
from timing import announce_devices, copied_bytes_per_ms, our_ms, print_heading, print_row, their_ms

import litenn as nn

SIDE = 8192  # of a square of 256 MB
# Plain copies and the 48 KB that the driver reports. Only the instruction is NVIDIA's.
AS_FOR_OTHER_MAKERS = {"compute_capability": 0, "matrix_instructions": ("mma",)}

# Each pass, and how many arrays of that size it reads and writes.
PASSES = {
    "x + y": (lambda x, y: x + y, 3),
    "gelu(x)": (lambda x, y: nn.gelu(x), 2),
    "x.sum()": (lambda x, y: x.sum(), 1),
    "x.sum(0)": (lambda x, y: x.sum(0), 1),
    "x.max(1)": (lambda x, y: x.max(1), 1),
    "softmax(x)": (lambda x, y: nn.softmax(x), 2),
}


def products(device: str) -> None:
    side, peer = (4096, "cuBLAS") if device == "cuda" else (1024, "NumPy")
    a, b = normal(side, side), normal(side, side, seed=1)

    def compare(label: str, precision: str) -> None:
        stored = precision if precision == "bfloat16" else "float32"
        with nn.precision("float32" if precision == stored else precision):
            ours = our_ms(partial(nn.jit(nn.matmul), nn.tensor(a, stored), nn.tensor(b, stored)))
        torch.backends.cuda.matmul.allow_tf32 = precision == "tf32"
        dtype = torch.bfloat16 if precision in ("bf16", "bfloat16") else torch.float32
        on_gpu = partial(torch.matmul, *(torch.tensor(x, dtype=dtype, device=device) for x in (a, b)))
        theirs = their_ms(on_gpu if device == "cuda" else partial(np.matmul, a, b), device)
        print_row(label, *(f"{2 * side**3 / ms / 1e6:,.0f}" for ms in (ours, theirs)), f"{theirs / ours:.0%}")

    print_heading(f"Matmul at {side}³", "litenn, GFLOP/s", f"{peer}, GFLOP/s", "Share")
    for precision in ("float32", "tf32", "bf16", "bfloat16") if device == "cuda" else ("float32",):
        compare(precision, precision)
    if device == "cuda":
        card = nn.devices.get_current()
        with mock.patch.object(card, "traits", card.traits._replace(**AS_FOR_OTHER_MAKERS)):
            compare("bfloat16, as for other makers", "bfloat16")


def passes() -> None:
    bandwidth = copied_bytes_per_ms(4 * SIDE * SIDE >> 20)
    x, y = nn.randn((SIDE, SIDE)), nn.randn((SIDE, SIDE))
    print_heading(f"On {SIDE} × {SIDE}", f"Share of a copy's {bandwidth / 1e6:,.0f} GB/s")
    for name, (function, arrays) in PASSES.items():
        print_row(
            f"`{name}`", f"{arrays * 4 * x.size / our_ms(partial(nn.jit(function), x, y)) / bandwidth:.0%}"
        )


def growth(on_gpu: bool) -> None:
    """The peak of memory never falls, so this runs before the other tables."""
    print_heading("cnn", "ms a step", "Peak MB")
    net = make_net("cnn", Size(on_gpu))
    for times in (1, 10):
        step = our_step(net._replace(x=net.x.repeat(times, 0), y=net.y.repeat(times, 0)))
        print_row(
            f"Batch {times * len(net.x)}", f"{our_ms(step):.3g}", f"{nn.memory_stats().peak / 2**20:.0f}"
        )
        del step


def overheads() -> None:
    print_heading("Overhead", "Time")
    with tempfile.TemporaryDirectory() as cache:
        for state in ("cold", "warm"):
            print_row(
                f"First step of cnn from a {state} cache",
                f"{in_new_process(cache, first_step, 'cnn').seconds:.2f} s",
            )


def main() -> None:
    device = announce_devices()
    on_gpu = not nn.devices.get_current().traits.is_cpu
    for table in (partial(growth, on_gpu), passes, overheads, partial(products, device)):
        print()
        table()


if __name__ == "__main__":
    main()
