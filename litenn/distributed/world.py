"""What a training script calls."""

import itertools
import os
import warnings
from collections.abc import Iterable, Sequence
from typing import TypeVar

from litenn.backend import discovery
from litenn.core.context import forbid_in_jit
from litenn.core.operation import on_host, operation
from litenn.core.tensor import Tensor, TensorLike, compute_soon, node_of, wrap
from litenn.data.share import share
from litenn.distributed.averaging import AveragedGradients
from litenn.distributed.buckets import summed
from litenn.distributed.team import team
from litenn.graph import INT32
from litenn.modules.module import Module
from litenn.ops.elementwise.binary import where
from litenn.ops.elementwise.formula import as_float
from litenn.ops.elementwise.unary import isnan
from litenn.optim.optimizer import Optimizer, engine_of

AnyOptimizer = TypeVar("AnyOptimizer", bound=Optimizer)


class World:
    """The processes that train together. Every rank must call its methods, and in the same order."""

    @property
    def rank(self) -> int:
        return team.rank

    @property
    def size(self) -> int:
        return team.size

    def broadcast(self, model: Module) -> None:
        """Give every rank the state of rank 0's model."""
        forbid_in_jit("broadcast a model", "Do it before the call")
        if not isinstance(model, Module):
            raise TypeError(f"broadcast takes a Module, not {type(model).__name__}")
        state = model.state()
        _check_alike("broadcasting a model", [f"{name}: {x.dtype} {x.shape}" for name, x in state.items()])
        if team.size > 1:
            _copy_from_first(state.values())

    def synchronize(self, optimizer: AnyOptimizer) -> AnyOptimizer:
        """Make each step of `optimizer` use the mean of all ranks' gradients, and return it.

        In a loop over sharded batches, each rank weighs as much as it has rows.
        """
        forbid_in_jit("synchronize an optimizer", "Do it before the call")
        if not isinstance(optimizer, Optimizer):
            raise TypeError(f"synchronize takes an optimizer, not {type(optimizer).__name__}")
        engine = engine_of(optimizer)
        tensors, state = engine.tensors, engine.named_state()
        shapes = [f"{x.dtype} tensor {place} of shape {x.shape}" for place, x in enumerate(tensors)]
        _check_alike("synchronizing an optimizer", [*engine.settings(), *shapes, *state])
        if team.size > 1:
            if len({x.device for x in tensors}) > 1:
                raise ValueError("synchronize: a rank keeps all its weights on one device")
            _copy_from_first(state.values())  # it may have started from a draw, or from the rank's weights
            engine.gradients = AveragedGradients(engine)
        return optimizer

    @operation
    def mean(self, x: TensorLike) -> Tensor:
        """The mean of `x` over the ranks, on each of them. No gradient flows through it.

        A rank whose latest batch was empty is left out where it has NaN, as its mean loss is.
        """
        own = as_float(x).detach()
        if team.size == 1:
            return own
        task = f"taking the mean of a tensor of shape {own.shape}"
        on_host(lambda: team.meet(task))
        (was_empty,) = on_host(lambda: [share.was_empty], [INT32])(own.device)
        counts = ~isnan(own) | (wrap(was_empty) == 0)
        total, count = summed([where(counts, own, 0.0), as_float(counts)])
        compute_soon(node_of(total), node_of(count))
        return total / count

    def barrier(self) -> None:
        """Wait until every rank has come this far."""
        on_host(lambda: team.meet("at a barrier"))

    def __repr__(self) -> str:
        return f"<World: rank {self.rank} of {self.size}>"


def init() -> World:
    """Join the processes that `mpiexec` or a scheduler started. Without those, the world has one rank.

    Each rank gets its own random stream and, unless one was chosen or is in use, its own device.
    """
    devices = discovery.get_distinct()  # first, as starting Open MPI can cut $OCL_ICD_FILENAMES short
    team.join()
    if team.rank_on_host == 0:
        _warn_of_hidden_drivers()
    if team.size > 1 and not discovery.is_chosen():
        discovery.set_current(devices[team.rank_on_host % len(devices)] if devices else 0)
    return World()


def _warn_of_hidden_drivers() -> None:
    """Open MPI's launcher looks at the devices, whereupon some loaders cut the list that ranks inherit."""
    drivers = os.getenv("OCL_ICD_FILENAMES")
    launcher_looked = os.getenv("OMPI_COMM_WORLD_SIZE") and not os.getenv("HWLOC_COMPONENTS")
    if launcher_looked and drivers and ":" not in drivers:
        warnings.warn(
            f"OCL_ICD_FILENAMES names only {drivers}. Open MPI can drop the other drivers from it, "
            "so the ranks may get slower devices. Start the job as: HWLOC_COMPONENTS=-opencl mpiexec ...",
            stacklevel=3,
        )


def _copy_from_first(tensors: Iterable[Tensor]) -> None:
    for x in tensors:
        values = x.numpy()
        team.copy_from_first(values)
        x.assign(values)


def _check_alike(task: str, facts: Sequence[str]) -> None:
    first, *others = team.meet(task, facts)
    for rank, other in enumerate(others, start=1):
        for ours, theirs in itertools.zip_longest(first, other, fillvalue="nothing more"):
            if ours != theirs:
                raise ValueError(
                    f"the ranks differ in {task}: rank 0 has {ours}, where rank {rank} has {theirs}"
                )
