"""What the ranks in the tests of MPI run: `mpiexec -n 2 python mpi_jobs.py JOB FOLDER`."""

import itertools
import os
import signal
import socket
import sys
from pathlib import Path

import numpy as np
from checks import integers, normal

import litenn as nn
from litenn.distributed import buckets
from litenn.distributed.team import team

X, Y = normal(24, 3), integers(24)
OPTIMIZERS = {
    "sgd": lambda tensors: nn.optim.SGD(tensors, lr=0.1, momentum=0.9, clipnorm=0.3, weight_decay=0.1),
    "adam": lambda tensors: nn.optim.Adam(tensors, lr=0.01, weight_decay=0.1, lr_dropout=0.3),
    "rmsprop": lambda tensors: nn.optim.RMSprop(
        [{"tensors": tensors[:1], "lr": 0.02}, {"tensors": tensors[1:], "lr_dropout": 0.3}], lr=0.01
    ),
}


class Net(nn.Module):
    def __init__(self, width=8, rate=0.0):
        self.layers = nn.Sequential(nn.Dense(3, width), nn.tanh, nn.Dropout(rate), nn.Dense(width, 5))
        self.rare = nn.Tensor((5,), nn.initializer.Scalar(0.5), requires_grad=True)
        self.unused = nn.Tensor((2,), nn.initializer.Scalar(1.0), requires_grad=True)

    def forward(self, x, rare_rows=None):
        return self.layers(x) if rare_rows is None else self.layers(x) + self.rare * rare_rows


def stepper(world, model, optimizer):
    def step(x, y, rare_rows=None):
        optimizer.zero_grad()
        loss = nn.cross_entropy(model(x, rare_rows), y)
        loss.backward()
        optimizer.step()
        return world.mean(loss)

    return step


def train(world, names=tuple(OPTIMIZERS)):
    """Each rank takes its share of the same batch. `rare` gets a gradient from one row, at some steps."""
    rows, results = np.arange(24)[world.rank :: world.size], {}
    for name in names:
        nn.seed(0)
        model = Net()
        world.broadcast(model)
        step = stepper(world, model, world.synchronize(OPTIMIZERS[name](model.trainables())))
        step = step if name == "rmsprop" else nn.jit(step)
        for rare_row in (1, None, 0, 1):
            loss = step(X[rows], Y[rows], (rows == rare_row)[:, None] if rare_row in rows else None)
        results |= {f"{name}.{key}": x for key, x in (model.state() | {"loss": loss}).items()}
    return results


def train_on_shards(world):
    """Joined batches of 6 rows and then 5; and for some ranks a batch of no rows."""
    nn.seed(0)
    model = Net()
    world.broadcast(model)
    step = stepper(world, model, world.synchronize(OPTIMIZERS["sgd"](model.trainables())))
    for run, count in itertools.product((step, nn.jit(step)), (11, 1)):
        options = {"batch_size": 6 // world.size, "shard": (world.rank, world.size)}
        for x, y in nn.data.Batches(X[:count], Y[:count], **options):
            loss = run(x, y)
    return {f"shards.{key}": x for key, x in (model.state() | {"loss": loss}).items()}


def agree(world, folder):
    buckets._SMALLEST_BUCKET = 1  # so that even this net takes several
    nn.save(folder / f"{world.rank}", train(world) | train_on_shards(world))
    (folder / f"device{world.rank}").write_text(nn.devices.get_current().name)
    nn.seed(0)
    nn.save(folder / f"random{world.rank}", {"x": nn.rand((8, 3))})


def locate(world, folder):
    """Each rank's weights go by its host, and by its place there, which chooses its device."""
    nn.save(folder / f"{socket.gethostname()}-{team.rank_on_host}", train(world, ["adam"]))


class Noisy(nn.optim.Optimizer):
    def new_state(self, weight):
        return {"drift": nn.randn(weight.shape)}

    def change(self, weight, grad, rate, state, options):
        return rate * (state["drift"] + nn.randn(weight.shape) - grad)


def own_optimizer(world, folder):
    model = Net(rate=0.5)
    optimizer = world.synchronize(Noisy(model.trainables(), lr=0.1))
    world.broadcast(model)
    step = stepper(world, model, optimizer)
    for run in (step, *[nn.jit(step)] * 2):
        run(X[world.rank :: 2], Y[world.rank :: 2])
    nn.save(folder / f"{world.rank}", model.state())


def narrow(world, folder):
    """The sum of the ranks' float16 gradients is too large for float16."""
    model = nn.Sequential(nn.Dense(1, 2).astype("float16"), nn.Dense(2, 2).astype("bfloat16"))
    model[1].bias.assign(1 + world.rank)
    world.broadcast(model)
    optimizer = world.synchronize(nn.optim.SGD(model.trainables(), lr=2.0**-10))
    for step in (optimizer.step, nn.jit(optimizer.step)):
        model[0].bias.grad = [49152, 1024 * world.rank]
        step()
    nn.save(folder / f"{world.rank}", model.state() | {"mean": world.mean(model[0].bias.grad)})


def resume(world, folder):
    """Save at step 3 and go on to step 7; or, if there is a checkpoint, go on from there."""
    nn.seed(os.getpid())
    model = Net(rate=0.5)
    optimizer = world.synchronize(OPTIMIZERS["adam"](model.trainables()))
    batches = nn.data.Batches(X, Y, batch_size=6, shard=(world.rank, world.size))
    step, path = nn.jit(stepper(world, model, optimizer)), folder / "checkpoint"
    resumes = path.exists()
    world.broadcast(model)
    if resumes:
        batches.load_state(nn.load_checkpoint(path, model, optimizer)["batches"])
    while optimizer.iteration < 7:
        for x, y in batches:
            if world.rank == 1:
                nn.rand((8, 3))  # ranks need not draw alike
            step(x, y)
            if optimizer.iteration == 3:
                nn.save_checkpoint(path, model, optimizer, batches=batches.state(), writer=world.rank)
    nn.save(folder / f"{'resumed' if resumes else 'unbroken'}{world.rank}", model.state())


def fail(world, folder, how):
    model = Net(width=9 if how == "shapes" and world.rank else 8, rate=0.5)
    if how != "weights":
        world.broadcast(model)
    optimizer = world.synchronize(OPTIMIZERS["adam"](model.trainables()))
    step = nn.jit(stepper(world, model, optimizer))
    while True:
        step(X[:6], Y[:6])
        nn.save_checkpoint(folder / "checkpoint", model, optimizer)
        if world.rank == 1 and optimizer.iteration == 3:
            if how == "raise":
                raise ZeroDivisionError("no more coffee")
            if how == "kill":
                os.kill(os.getpid(), signal.SIGKILL)
            if how == "stray":
                world.barrier()
            return


if __name__ == "__main__":
    globals()[sys.argv[1]](nn.distributed.init(), Path(sys.argv[2]), *sys.argv[3:])
