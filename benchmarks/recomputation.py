"""What `recompute` saves and costs, in the jitted training step of twelve transformer blocks with dropout."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import numpy as np
from timing import announce_devices, our_ms, print_heading, print_row

import litenn as nn

BLOCKS, WIDTH, HEADS, LENGTH = 12, 128, 4, 128


class Block(nn.Module):
    def __init__(self) -> None:
        self.norm, self.attention = nn.LayerNorm(WIDTH), nn.MultiHeadAttention(WIDTH, HEADS)
        widen, narrow = nn.Dense(WIDTH, 4 * WIDTH), nn.Dense(4 * WIDTH, WIDTH)
        self.mlp = nn.Sequential(nn.LayerNorm(WIDTH), widen, nn.gelu, narrow, nn.Dropout(0.1))

    def forward(self, x: nn.Tensor) -> nn.Tensor:
        x = x + self.attention(self.norm(x), causal=True)
        return x + self.mlp(x)


def measure(precision: str, recomputes: bool) -> tuple[float, float, list[float]]:
    """Milliseconds, all the megabytes at the peak, and the first losses. A process's peak never falls."""
    nn.seed(0)
    model = nn.Sequential(*(nn.recompute(Block()) if recomputes else Block() for _ in range(BLOCKS)))
    optimizer = nn.optim.Adam(model.trainables())
    x = nn.randn((32 if nn.devices.get_current().traits.is_cpu else 512, LENGTH, WIDTH))

    @nn.jit
    def step() -> nn.Tensor:
        optimizer.zero_grad()
        loss = nn.square(model(x)).mean()
        loss.backward()
        optimizer.step()
        return loss

    with nn.precision(precision):
        losses = [step().item() for _ in range(3)]
        return our_ms(step), nn.memory_stats().peak / 2**20, losses


def main() -> None:
    announce_devices()
    print()
    print_heading("Precision", "Plain: ms", "Recomputed", "Plain: peak MB", "Recomputed")
    for precision in ("float32",) if nn.devices.get_current().traits.is_cpu else ("float32", "mixed"):
        found = []
        for recomputes in (False, True):
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                found.append(process.submit(measure, precision, recomputes).result())
        (plain_ms, ms), (plain_peak, peak), losses = zip(*found)
        np.testing.assert_allclose(
            *losses, 1e-2 if precision == "mixed" else 1e-4, err_msg="the losses differ"
        )
        times = f"{plain_ms:.3g}", f"{ms:.3g} (**{ms / plain_ms:.2f}**)"
        print_row(precision, *times, f"{plain_peak:.0f}", f"{peak:.0f} (**{peak / plain_peak:.2f}**)")


if __name__ == "__main__":
    main()
