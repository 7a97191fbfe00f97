"""Train the Fashion-MNIST net on several devices: mpiexec -n 2 python samples/data_parallel.py"""

import argparse
import sys
from pathlib import Path

import fashion_data
import numpy as np
from fashion_mnist import accuracy, make_model

import litenn as nn


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--data", type=Path, default=fashion_data.SHIPPED, metavar="DIR", help="the full set's IDX files"
    )
    parser.add_argument("--epochs", type=int, default=5)
    parser.add_argument(
        "--resume", type=Path, metavar="FILE", help="save to FILE after each epoch, and go on from it"
    )
    options = parser.parse_args()
    if options.epochs < 1:
        parser.error("--epochs must be at least 1")

    world = nn.distributed.init()
    print(f"rank {world.rank} of {world.size} trains on {nn.devices.get_current().name}", flush=True)
    training, test = (fashion_data.load(part, options.data) for part in ("train", "t10k"))
    batch_size = max(min(64, len(training[0])) // world.size, 1)
    batches = nn.data.Batches(
        *training, batch_size=batch_size, drop_last=True, shard=(world.rank, world.size)
    )

    nn.seed(0)
    model = make_model()
    world.broadcast(model)
    schedule = nn.optim.cosine(0.001, options.epochs * len(batches))
    optimizer = world.synchronize(nn.optim.Adam(model.trainables(), lr=schedule))
    if options.resume and options.resume.exists():
        batches.load_state(nn.load_checkpoint(options.resume, model, optimizer).get("batches", {}))

    @nn.jit
    def step(x: nn.Tensor, y: nn.Tensor) -> nn.Tensor:
        optimizer.zero_grad()
        loss = nn.cross_entropy(model(x), y)
        loss.backward()
        optimizer.step()
        return loss

    for epoch in range(optimizer.iteration // len(batches), options.epochs):
        losses = [step(x, y) for x, y in batches]
        loss = world.mean(np.mean([each.item() for each in losses]))
        if options.resume:
            nn.save_checkpoint(options.resume, model, optimizer, batches=batches.state())
        if world.rank == 0:
            print(f"epoch {epoch + 1}, loss {loss:.3f}", flush=True)

    if world.rank == 0:
        print(f"test accuracy {accuracy(model, *test):.2f}")


if __name__ == "__main__":
    try:
        main()
    except (fashion_data.DataError, nn.DeviceError) as error:
        sys.exit(f"error: {error}")
