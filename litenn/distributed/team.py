"""This process's place in an MPI job, and the meetings that keep its ranks in step.

MPI hangs if ranks make different collective calls. So each one starts with a meeting, which is always the
same call, and in which every rank says what it is about to do. Ending is such a thing too.
"""

import atexit
import os
import sys
import time
from collections.abc import Sequence
from types import TracebackType
from typing import Any

from numpy.typing import NDArray

from litenn.ops.elementwise.random import stream

RandomState = tuple[int, int]

_LAUNCHER_SIZES = ("OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS")
_LAUNCHER_SIGNS = (*_LAUNCHER_SIZES, "PMI_ID", "PMI_RANK", "PMIX_RANK")
_LONGEST_MESSAGE = 1 << 30  # bytes, which MPI-3 counts in an int
_ENDING = "ending its program"
_SECONDS_FOR_LAST_WORDS = 0.2  # an abort can overtake the output that explains it


class Team:
    """A team of one, until `join` finds others."""

    def __init__(self) -> None:
        self.rank, self.size, self.rank_on_host = 0, 1, 0
        self.files_under_way: set[str] = set()  # left to rank 0 to write, since the last meeting
        self._random_states: Sequence[RandomState] = ()  # of all ranks, at the last meeting
        self._mpi: Any = None
        self._ranks: Any = None

    def join(self) -> None:
        """Connect to the other processes, if a launcher started this one."""
        if self._mpi is not None or not any(sign in os.environ for sign in _LAUNCHER_SIGNS):
            return
        launched = next((int(os.environ[name]) for name in _LAUNCHER_SIZES if name in os.environ), None)
        if launched == 1:
            return
        mpi = _import_mpi()
        if launched is not None and mpi.COMM_WORLD.size == 1:
            raise RuntimeError(
                f"{launched} processes were started, but MPI sees this one alone. Use the mpiexec of the MPI "
                f"that mpi4py loads, which is {mpi.get_vendor()[0]}; under Slurm, give srun its --mpi option"
            )
        self._mpi, self._ranks = mpi, mpi.COMM_WORLD.Dup()  # apart from the user's own messages
        self.rank, self.size = self._ranks.rank, self._ranks.size
        self.rank_on_host = self._ranks.Split_type(mpi.COMM_TYPE_SHARED).rank
        stream.rank = self.rank
        self._report, sys.excepthook = sys.excepthook, self._abort
        atexit.register(self._leave)

    def meet(self, task: str, note: Any = None) -> list[Any]:
        """Wait until all ranks are about to do `task`, and return the note of each."""
        if self.size == 1:
            return [note]
        tasks, notes, self._random_states = self._gather(task, note)
        self.files_under_way.clear()
        for rank, other in enumerate(tasks):
            if other != task:
                raise RuntimeError(
                    f"the ranks are out of step: rank {self.rank} is {task}, but rank {rank} is {other}. "
                    "All must make the same calls in the same order"
                )
        return list(notes)

    def add_up(self, array: NDArray[Any]) -> None:
        """Replace `array` by its sum over all ranks."""
        for part in _messages(array):
            self._ranks.Allreduce(self._mpi.IN_PLACE, part)

    def copy_from_first(self, array: NDArray[Any]) -> None:
        """Replace `array` by rank 0's."""
        for part in _messages(array):
            self._ranks.Bcast([part.view("u1"), self._mpi.BYTE])  # no buffer can hold bfloat16

    def random_states(self) -> list[RandomState]:
        """Each rank's state, without asking: since they last met, all are taken to have drawn alike."""
        own = (stream.seed, stream.draws)
        if not self._random_states or self._random_states[self.rank][0] != stream.seed:
            return [own] * self.size
        since = stream.draws - self._random_states[self.rank][1]
        return [(seed, draws + since) for seed, draws in self._random_states]

    def restore_random_states(self, restored: Sequence[RandomState]) -> None:
        self._random_states = restored if len(restored) == self.size > 1 else ()

    def _gather(self, task: str, note: Any) -> tuple[Any, ...]:
        return tuple(zip(*self._ranks.allgather((task, note, (stream.seed, stream.draws)))))

    def _leave(self) -> None:
        """Answer every meeting until all have ended, so that nobody waits for this rank in vain."""
        while not self._mpi.Is_finalized() and set(self._gather(_ENDING, None)[0]) != {_ENDING}:
            pass

    def _abort(self, kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        try:
            print(f"rank {self.rank} of {self.size} failed, which ends the job:", file=sys.stderr)
            self._report(kind, error, trace)
            sys.stderr.flush()
            sys.stdout.flush()
            time.sleep(_SECONDS_FOR_LAST_WORDS)
        finally:
            self._mpi.COMM_WORLD.Abort(1)


def _messages(array: NDArray[Any]) -> list[NDArray[Any]]:
    """Views that cover a contiguous array."""
    flat, length = array.reshape(-1), _LONGEST_MESSAGE // array.itemsize
    return [flat[start : start + length] for start in range(0, flat.size, length)]


def _import_mpi() -> Any:
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:  # the latter if it finds no MPI library
        raise ImportError(
            'several ranks need mpi4py and an MPI library. In a clone: pip install ".[distributed]" mpich'
        ) from error
    return MPI


team = Team()
