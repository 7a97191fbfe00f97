"""Train two GANs with and without the R1 gradient penalty (Mescheder et al. 2018).

One must move a single point to 0, and the other must draw a ring. The penalty is a gradient, so training
on it differentiates `fused_bias_act` twice.
"""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import flags
import numpy as np
import plots
from tqdm import trange

import litenn as nn

WIDTH, BATCH = 64, 1024
STEPS_A_POINT = 10
GAMMAS = {"no penalty": 0.0, "R1": 0.3}


class Layer(nn.Module):
    def __init__(self, in_ch: int, out_ch: int, act: str = "lrelu") -> None:
        self.dense = nn.Dense(in_ch, out_ch, use_bias=False)
        self.bias = nn.Tensor((out_ch,), requires_grad=True)
        self.act = act

    def forward(self, x: nn.Tensor) -> nn.Tensor:
        return nn.fused_bias_act(self.dense(x), self.bias, act=self.act)


class Point(nn.Module):
    """A generator that ignores its noise."""

    def __init__(self) -> None:
        self.place = nn.tensor([[1.0, 0.0]], requires_grad=True)

    def forward(self, noise: nn.Tensor) -> nn.Tensor:
        return nn.broadcast_to(self.place, noise.shape)


class Game(NamedTuple):
    radius: float  # of the ring on which the real data lie
    generator: nn.Module
    judge: nn.Module
    make_optimizer: Callable[[list[nn.Tensor]], nn.optim.SGD | nn.optim.RMSprop]


def point_game() -> Game:
    """The paper's Dirac-GAN, but that the judge's one unit has a bias and a tanh."""
    return Game(0.0, Point(), Layer(2, 1, "tanh"), partial(nn.optim.SGD, lr=0.05))


def ring_game() -> Game:
    nets = [nn.Sequential(Layer(2, WIDTH), Layer(WIDTH, WIDTH), nn.Dense(WIDTH, count)) for count in (2, 1)]
    return Game(1.0, *nets, partial(nn.optim.RMSprop, lr=0.0003, rho=0.99))


def play(game: Game, gamma: float, steps: int) -> list[np.ndarray]:
    """A batch of the generator's points for every `STEPS_A_POINT` steps."""
    radius, generator, judge, make_optimizer = game
    generating, judging = make_optimizer(generator.trainables()), make_optimizer(judge.trainables())

    @nn.jit
    def step() -> nn.Tensor:
        angles = 2 * np.pi * nn.rand((BATCH,))
        real = nn.tensor(radius * nn.stack([nn.cos(angles), nn.sin(angles)], 1), requires_grad=True)
        fake = generator(nn.randn((BATCH, 2)))
        scores = judge(real)
        loss = nn.softplus(-scores).mean() + nn.softplus(judge(fake.detach())).mean()
        if gamma:
            (slope,) = nn.grad(scores.sum(), [real], create_graph=True)
            loss = loss + gamma / 2 * nn.square(slope).sum(1).mean()
        judging.zero_grad()
        loss.backward()
        judging.step()

        generating.zero_grad()
        nn.softplus(-judge(fake)).mean().backward()
        generating.step()
        return fake.detach()

    rounds = trange(0, steps, STEPS_A_POINT, unit_scale=STEPS_A_POINT, unit="step", leave=False)
    return [[step() for _ in range(STEPS_A_POINT)][-1].numpy() for _ in rounds]


def distance_from_ring(points: np.ndarray, radius: float) -> float:
    """The sliced Wasserstein distance: how far apart the sorted shadows of both are, over 16 directions."""
    angles = np.linspace(0, np.pi, 16, endpoint=False)
    shadows = np.sort(points @ [np.cos(angles), np.sin(angles)], axis=0)
    rings_shadow = -radius * np.cos(np.pi * (np.arange(len(points)) + 0.5) / len(points))
    return float(np.abs(shadows - rings_shadow[:, None]).mean())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=flags.count, default=2000)
    parser.add_argument("--plot", type=Path, default=Path("r1_penalty.png"), metavar="FILE")
    options = parser.parse_args()

    picture = plots.figure(9, 8)
    print("distance from the real data in the second half of training")
    games = {"point": point_game, "ring": ring_game}
    for (target, make_game), (history, plane) in zip(games.items(), picture.subplots(2, 2)):
        for name, gamma in GAMMAS.items():
            nn.seed(0)
            game = make_game()
            batches = play(game, gamma, options.steps)
            distances = [distance_from_ring(points, game.radius) for points in batches]
            late = distances[len(distances) // 2 :]
            print(f"{target:5}  {name:10}  mean {np.mean(late):.4f}  worst {max(late):.4f}", flush=True)
            history.plot(STEPS_A_POINT * np.arange(1, len(batches) + 1), distances, label=name)
            plane.scatter(*(batches[-1] if game.radius else np.array(batches)[:, 0]).T, s=4)
        history.set(xlabel="step", ylabel=f"distance from the real {target}")
        history.legend()
        plane.set(title="the last batch" if game.radius else "where the point has been")
        plane.set_aspect(1, "datalim")
    plots.save(picture, options.plot)


if __name__ == "__main__":
    main()
