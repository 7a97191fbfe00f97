"""Learn a pendulum's law of motion from short, noisy recordings, through an ODE solver written with scan."""

import argparse
from collections.abc import Callable
from pathlib import Path

import flags
import numpy as np
import plots
from tqdm import trange

import litenn as nn

Field = Callable[[nn.Tensor], nn.Tensor]  # from states (batch, 2) to how fast they change

DT, NOISE = 0.1, 0.05
SEEN, FORECAST = 20, 200  # steps in a recording, and in the test


def solve(field: Field, start: nn.Tensor, steps: int) -> nn.Tensor:
    """The state after each step of the classic Runge-Kutta method: (steps, batch, 2)."""

    def step(state: nn.Tensor, dt: nn.Tensor) -> tuple[nn.Tensor, nn.Tensor]:
        k1 = field(state)
        k2 = field(state + dt / 2 * k1)
        k3 = field(state + dt / 2 * k2)
        k4 = field(state + dt * k3)
        state = state + dt / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
        return state, state

    _, states = nn.scan(step, start, nn.full((steps,), DT))
    return states


def pendulum(state: nn.Tensor) -> nn.Tensor:
    angle, speed = state[:, 0], state[:, 1]
    return nn.stack([speed, -nn.sin(angle) - 0.15 * speed], 1)


def fit(steps: int) -> nn.Module:
    model = nn.Sequential(nn.Dense(2, 64), nn.tanh, nn.Dense(64, 2))
    optimizer = nn.optim.Adam(model.trainables(), lr=nn.optim.cosine(0.03, steps))

    @nn.jit
    def train() -> None:
        start = 2.5 * (2 * nn.rand((64, 2)) - 1)
        recorded = solve(pendulum, start, SEEN) + NOISE * nn.randn((SEEN, 64, 2))
        optimizer.zero_grad()
        nn.mse_loss(solve(model, start, SEEN), recorded).backward()
        optimizer.step()

    for _ in trange(steps, unit="step", leave=False):
        train()
    return model


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=flags.count, default=1500)
    parser.add_argument("--plot", type=Path, default=Path("neural_ode.png"), metavar="FILE")
    options = parser.parse_args()

    picture = plots.figure(9, 4)
    nn.seed(0)
    model, start = fit(options.steps), nn.tensor([[2.5, 0.0]])
    with nn.no_grad():
        true, learned = (solve(field, start, FORECAST).numpy()[:, 0, 0] for field in (pendulum, model))
    print(f"over {FORECAST} steps, the angle is off by at most {np.abs(learned - true).max():.3f} radians")

    axes, time = picture.subplots(), DT * np.arange(1, FORECAST + 1)
    axes.plot(time, true, "k--", label="pendulum")
    axes.plot(time, learned, label=f"learned from recordings of {SEEN * DT:g} s")
    axes.set(xlabel="seconds", ylabel="angle")
    axes.legend()
    plots.save(picture, options.plot)


if __name__ == "__main__":
    main()
