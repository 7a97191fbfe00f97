"""Time a graph net whose numbers of nodes and edges are new at every step, beside one whose graph stays."""

import statistics
import time
from collections.abc import Callable

import numpy as np
from timing import announce_devices, print_heading, print_row

import litenn as nn

FEATURES, WIDTH, CLASSES, EDGES_A_NODE = 32, 64, 10, 5
SPREAD = 0.25  # by which the sizes differ from their mean, at most
STEPS, BURST = 2000, 50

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


def burst_seconds(nodes: int, spread: float) -> list[float]:
    """Of each burst in a training run. All its batches are drawn anew."""
    step, rng, times = training_step(), np.random.default_rng(0), []
    for _ in range(STEPS // BURST):
        sizes = rng.uniform(1 - spread, 1 + spread, (BURST, 2)) * (nodes, EDGES_A_NODE * nodes)
        batches = [batch_of(*each, rng) for each in sizes.round().astype(int)]
        nn.devices.wait()
        start = time.perf_counter()
        for batch in batches:
            step(*batch)
        nn.devices.wait()
        times.append(time.perf_counter() - start)
    return times


def main() -> None:
    announce_devices()
    print(f"A steady step is the median burst in the second half of {STEPS} steps.\n")
    print_heading(
        "Nodes", "Steady step in ms: fixed sizes", "New sizes", "All steps in s: fixed sizes", "New sizes"
    )
    for nodes in (300, 3000):
        runs = burst_seconds(nodes, 0), burst_seconds(nodes, SPREAD)
        fixed, varying = (1e3 * statistics.median(each[len(each) // 2 :]) / BURST for each in runs)
        totals = (f"{sum(each):.1f}" for each in runs)
        print_row(nodes, f"{fixed:.3g}", f"{varying:.3g} (**{varying / fixed:.2f}**)", *totals)


if __name__ == "__main__":
    main()
