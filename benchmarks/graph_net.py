"""Time a graph net whose numbers of nodes and edges are new at every step, beside one whose graph stays."""

import statistics
import time
from collections.abc import Callable

import numpy as np
from timing import announce_devices, print_heading, print_row

import litenn as nn

FEATURES, WIDTH, CLASSES, EDGES_A_NODE = 32, 64, 10, 5
SPREAD = 0.25  # by which the sizes differ from their mean, at most
STEPS, BURST, STEADY_BURSTS = 2000, 50, 21

Batch = list[nn.Tensor]


class GraphNet(nn.Module):
    """Two layers of message passing, and a class for each node."""

    def __init__(self) -> None:
        self.embed, self.head = nn.Dense(FEATURES, WIDTH), nn.Dense(WIDTH, CLASSES)
        self.messages = [nn.Dense(WIDTH, WIDTH) for _ in range(2)]
        self.updates = [nn.Dense(2 * WIDTH, WIDTH) for _ in range(2)]

    def forward(self, x: nn.Tensor, sources: nn.Tensor, targets: nn.Tensor) -> nn.Tensor:
        x = self.embed(x)
        for message, update in zip(self.messages, self.updates):
            sent = nn.relu(message(x[sources] - x[targets]))
            received = nn.scatter_add(nn.zeros((len(x), WIDTH)), targets[:, None], sent, axis=0)
            x = nn.relu(update(nn.concat([x, received / EDGES_A_NODE], axis=1)))
        return self.head(x)


def batch_of(nodes: int, edges: int, rng: np.random.Generator) -> Batch:
    x, labels = rng.standard_normal((nodes, FEATURES), np.float32), rng.integers(CLASSES, size=nodes)
    return [*map(nn.tensor, (labels, x, *rng.integers(nodes, size=(2, edges))))]


def training_step() -> Callable[..., None]:
    model = GraphNet()
    optimizer = nn.optim.Adam(model.trainables())

    @nn.jit
    def step(labels: nn.Tensor, *graph: nn.Tensor) -> None:
        optimizer.zero_grad()
        nn.cross_entropy(model(*graph), labels).backward()
        optimizer.step()

    return step


def training_times(nodes: int, spread: float) -> tuple[float, float]:
    """The seconds of the first steps, and the milliseconds of a steady one. All batches are drawn anew."""
    step, rng = training_step(), np.random.default_rng(0)

    def burst() -> float:
        sizes = rng.uniform(1 - spread, 1 + spread, (BURST, 2)) * (nodes, EDGES_A_NODE * nodes)
        batches = [batch_of(*each, rng) for each in sizes.round().astype(int)]
        nn.devices.wait()
        start = time.perf_counter()
        for batch in batches:
            step(*batch)
        nn.devices.wait()
        return time.perf_counter() - start

    first_steps = sum(burst() for _ in range(STEPS // BURST))
    while nn.devices.get_current().runtime.programs.is_building:  # its merged launches
        time.sleep(0.01)
    return first_steps, 1e3 * statistics.median(burst() for _ in range(STEADY_BURSTS)) / BURST


def main() -> None:
    announce_devices()
    print()
    print_heading(
        "Nodes", f"First {STEPS} steps in s: fixed sizes", "New sizes", "Steady step in ms: fixed", "New"
    )
    for nodes in (300, 3000):
        (fixed_first, fixed), (first, varying) = training_times(nodes, 0), training_times(nodes, SPREAD)
        print_row(
            nodes,
            f"{fixed_first:.1f}",
            f"{first:.1f}",
            f"{fixed:.3g}",
            f"{varying:.3g} (**{varying / fixed:.2f}**)",
        )


if __name__ == "__main__":
    main()
