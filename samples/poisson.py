"""A physics-informed net solves -Δu = f on the unit square, with u = 0 on its edge. It sees only f."""

import argparse
import math
from pathlib import Path

import flags
import numpy as np
import plots
from tqdm import trange

import litenn as nn

POINTS, GRID = 256, 65  # in a training step, and along each side of the test


class Solution(nn.Module):
    """u at one point (x, y). A factor makes it 0 on the edge, so that needs no loss of its own."""

    def __init__(self) -> None:
        self.net = nn.Sequential(nn.Dense(2, 32), nn.tanh, nn.Dense(32, 32), nn.tanh, nn.Dense(32, 1))

    def forward(self, point: nn.Tensor) -> nn.Tensor:
        return 16 * (point * (1 - point)).prod() * self.net(4 * point - 2)[0]


def exact(point: nn.Tensor) -> nn.Tensor:
    return nn.sin(math.pi * point[0]) * nn.sin(2 * math.pi * point[1])


def source(point: nn.Tensor) -> nn.Tensor:
    return 5 * math.pi**2 * nn.sin(math.pi * point[0]) * nn.sin(2 * math.pi * point[1])


def fit(steps: int) -> nn.Module:
    solution = Solution()
    optimizer = nn.optim.Adam(solution.trainables(), lr=nn.optim.cosine(0.01, steps))

    @nn.vmap
    def residual(point: nn.Tensor) -> nn.Tensor:
        curvature = nn.hessian(solution, point)
        return curvature[0, 0] + curvature[1, 1] + source(point)

    @nn.jit
    def train() -> None:
        optimizer.zero_grad()
        nn.square(residual(nn.rand((POINTS, 2)))).mean().backward()
        optimizer.step()

    for _ in trange(steps, unit="step", leave=False):
        train()
    return solution


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=flags.count, default=3000)
    parser.add_argument("--plot", type=Path, default=Path("poisson.png"), metavar="FILE")
    options = parser.parse_args()

    picture = plots.figure(9, 4)
    nn.seed(0)
    solution, side = fit(options.steps), np.linspace(0, 1, GRID)
    grid = np.stack(np.meshgrid(side, side), -1)
    with nn.no_grad():
        learned, true = (nn.vmap(nn.vmap(u))(grid).numpy() for u in (solution, exact))
    print(f"the solution reaches ±1, and the net is off by at most {np.abs(learned - true).max():.5f}")

    for axes, title, values in zip(
        picture.subplots(1, 2), ("the net's u", "its error"), (learned, learned - true)
    ):
        picture.colorbar(axes.pcolormesh(side, side, values, cmap="RdBu_r"))
        axes.set(title=title, xlabel="x", ylabel="y", aspect="equal")
    plots.save(picture, options.plot)


if __name__ == "__main__":
    main()
