"""Learn to draw points from a ring of eight clusters: a Wasserstein GAN with a gradient penalty.

The penalty (Gulrajani et al. 2017) is a function of the critic's gradient, so its own gradient is a second
derivative.
"""

import argparse
import math
import sys
from pathlib import Path
from typing import Any

import numpy as np
import plots
from tqdm import trange

import litenn as nn

CLUSTERS, RADIUS, SPREAD = 8, 2.0, 0.1
NOISE_SIZE, WIDTH, BATCH = 8, 64, 256
CRITIC_TURNS, PENALTY = 5, 0.1


def real_points(count: int) -> nn.Tensor:
    angles = nn.randint(0, CLUSTERS, (count,)) * (2 * math.pi / CLUSTERS)
    return RADIUS * nn.stack([nn.cos(angles), nn.sin(angles)], 1) + SPREAD * nn.randn((count, 2))


def mlp(inputs: int, outputs: int) -> nn.Module:
    hidden = [nn.Dense(size, WIDTH) for size in (inputs, WIDTH, WIDTH)]
    return nn.Sequential(*(each for layer in hidden for each in (layer, nn.relu)), nn.Dense(WIDTH, outputs))


def gradient_penalty(critic: nn.Module, real: nn.Tensor, fake: nn.Tensor) -> nn.Tensor:
    """How far the critic's slope is from 1, at random places between real and generated points."""
    between = nn.tensor(real + nn.rand((len(real), 1)) * (fake - real), requires_grad=True)
    (slope,) = nn.grad(critic(between).sum(), [between], create_graph=True)
    return nn.square(nn.sqrt(nn.square(slope).sum(1) + 1e-12) - 1).mean()


def train(generator: nn.Module, critic: nn.Module, steps: int) -> None:
    for_generator, for_critic = (
        nn.optim.Adam(net.trainables(), lr=nn.optim.cosine(0.001, turns * steps), beta_1=0.5, beta_2=0.9)
        for net, turns in ((generator, 1), (critic, CRITIC_TURNS))
    )

    @nn.jit
    def critic_step() -> nn.Tensor:
        for_critic.zero_grad()
        real, fake = real_points(BATCH), generator(nn.randn((BATCH, NOISE_SIZE))).detach()
        distance = critic(real).mean() - critic(fake).mean()
        (PENALTY * gradient_penalty(critic, real, fake) - distance).backward()
        for_critic.step()
        return distance

    @nn.jit
    def generator_step() -> None:
        loss = -critic(generator(nn.randn((BATCH, NOISE_SIZE)))).mean()
        weights = generator.trainables()
        for weight, grad in zip(weights, nn.grad(loss, weights)):  # `backward` would fill the critic's too
            weight.grad = grad
        for_generator.step()

    progress = trange(steps, unit="step")
    for step in progress:
        for _ in range(CRITIC_TURNS):
            distance = critic_step()
        generator_step()
        if step % 50 == 0:
            progress.set_postfix_str(f"Wasserstein distance {distance:.3f}", refresh=False)


def shares_of_clusters(points: np.ndarray) -> np.ndarray:
    """For each cluster, the share of all points that lie within three deviations of its centre."""
    centres = RADIUS * np.exp(2j * np.pi * np.arange(CLUSTERS) / CLUSTERS)
    return (abs(points[:, :1] + 1j * points[:, 1:] - centres) < 3 * SPREAD).mean(0)


def draw(picture: Any, real: np.ndarray, fake: np.ndarray) -> None:
    limits = (-1.4 * RADIUS, 1.4 * RADIUS)
    for axes, title, points in zip(picture.subplots(1, 2), ("Real", "Generated"), (real, fake)):
        axes.scatter(*points.T, s=4, alpha=0.4, linewidths=0)
        axes.set(title=title, xlim=limits, ylim=limits, aspect="equal")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=3000, help="of the generator")
    parser.add_argument("--output", type=Path, default=Path("wgan.png"), metavar="FILE")
    options = parser.parse_args()
    if options.steps < 1:
        parser.error("--steps must be at least 1")

    picture = plots.figure(8, 4.2)
    print(f"training on {nn.devices.get_current().name}", flush=True)
    nn.seed(0)
    generator, critic = mlp(NOISE_SIZE, 2), mlp(2, 1)
    train(generator, critic, options.steps)
    real, fake = nn.jit(lambda: (real_points(4096), generator(nn.randn((4096, NOISE_SIZE)))))()
    shares = shares_of_clusters(fake.numpy())
    print(
        f"{shares.sum():.0%} of the generated points lie in a cluster, and {shares.min():.0%} in the rarest"
    )
    draw(picture, real.numpy(), fake.numpy())
    plots.save(picture, options.output)


if __name__ == "__main__":
    try:
        main()
    except nn.DeviceError as error:
        sys.exit(f"error: {error}")
