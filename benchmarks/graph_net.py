"""Time a graph net whose numbers of nodes and edges are new at every step, beside one whose graph stays."""

import itertools
import time
from collections.abc import Callable

import numpy as np
from timing import announce_devices, print_heading, print_row

import litenn as nn

FEATURES, WIDTH, CLASSES, EDGES_A_NODE = 32, 64, 10, 5
SPREAD = 0.25  # by which the sizes differ from their mean, at most
STEPS = 400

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


def ms_a_step(nodes: int, spread: float) -> list[float]:
    """The mean in each of three passes. Each has batches of its own, so the last one meets new sizes too."""
    step, rng, means = training_step(), np.random.default_rng(0), []
    for _ in range(3):
        sizes = rng.uniform(1 - spread, 1 + spread, (STEPS, 2)) * (nodes, EDGES_A_NODE * nodes)
        batches = list(itertools.starmap(lambda n, m: batch_of(n, m, rng), sizes.round().astype(int)))
        nn.devices.wait()
        start = time.perf_counter()
        for batch in batches:
            step(*batch)
        nn.devices.wait()
        means.append(1e3 * (time.perf_counter() - start) / STEPS)
        while nn.devices.get_current().runtime.programs.is_building:
            time.sleep(0.01)
    return means


def main() -> None:
    announce_devices()
    print(f"Milliseconds a step, as the mean of steps {2 * STEPS + 1} to {3 * STEPS}.\n")
    print_heading("Nodes", "One graph's sizes", "New sizes at every step", "Ratio", "The two passes before")
    for nodes in (300, 3000):
        (*_, fixed), (*earlier, varying) = ms_a_step(nodes, 0), ms_a_step(nodes, SPREAD)
        before = ", ".join(f"{each:.3g}" for each in earlier)
        print_row(nodes, f"{fixed:.3g}", f"{varying:.3g}", f"{varying / fixed:.2f}", before)


if __name__ == "__main__":
    main()
