"""Processes that read a pass's batches ahead of the loop that uses them.

Batches come back in files. A pool waits for ever on a worker that dies halfway through a long message, and
its thread would compete with the training loop for Python's lock to read one.
"""

import gc
import multiprocessing
import os
import pickle
import random
import shutil
import signal
import sys
import tempfile
import threading
import weakref
from collections import deque
from collections.abc import Generator, Iterator
from concurrent.futures import Future
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from litenn.core.pitfalls import warn_of_pitfall
from litenn.data.reading import Reader

_AHEAD = 2  # batches for each worker
_NEEDS_OF_SPAWN = (
    "Workers that are not forked need the data set and `collate` at the top level of a .py file, and the "
    'script\'s own work under `if __name__ == "__main__":`'
)

_reader: Reader  # in a worker


def read_ahead(reader: Reader, workers: int) -> Generator[Any, None, None]:
    # A forked worker needs no pickles and no guard in the script. It cannot use OpenCL, and need not.
    can_fork = sys.platform == "linux" and multiprocessing.get_start_method(allow_none=True) != "spawn"
    starter = multiprocessing.get_context("fork" if can_fork else "spawn")
    positions = reader.plan.positions
    with tempfile.TemporaryDirectory(prefix="litenn-loader-") as name:
        folder = Path(name)
        handed_over = reader if can_fork else _stored(reader, folder / "reader")
        pool = ProcessPoolExecutor(workers, starter, _start, (handed_over, folder))
        under_way: deque[Future[bool]] = deque()
        stop = weakref.finalize(pool, _stop, pool, under_way)  # at exit too, while Python is still whole
        position, has_warned = positions.start, False
        try:
            for position in positions:
                end = min(position + 1 + _AHEAD * workers, positions.stop)
                for later in range(position + len(under_way), end):
                    under_way.append(pool.submit(_write_batch, later, folder / str(later)))
                if under_way[0].result() and not has_warned:
                    has_warned = True
                    warn_of_pitfall(
                        "this data set draws from a generator of its own. Each worker gets a copy, so "
                        "draws repeat in every pass. Draw from np.random or random, which Loader seeds"
                    )
                under_way.popleft()
                yield _taken(folder / str(position))
        except BrokenProcessPool:
            raise RuntimeError(
                f"Loader: a worker died, at batch {position} or soon after. It may have crashed or run out "
                "of memory; workers=0 reads in this process" + ("" if can_fork else f". {_NEEDS_OF_SPAWN}")
            ) from None
        finally:
            stop()


def _stop(pool: ProcessPoolExecutor, under_way: deque[Future[bool]]) -> None:
    if under_way:
        for process in list(pool._processes.values()):
            process.kill()  # before Python 3.14, a pool has no public way to do this
    pool.shutdown()


def _stored(reader: Reader, path: Path) -> Path:
    try:
        _write(reader, path)
    except (AttributeError, TypeError, pickle.PicklingError) as error:
        raise TypeError(f"Loader: {error}. {_NEEDS_OF_SPAWN}. Or pass workers=0") from error
    return path


def _write(value: object, path: Path) -> None:
    with path.open("wb") as file:
        pickle.dump(value, file, pickle.HIGHEST_PROTOCOL)


def _taken(path: Path) -> Any:
    with path.open("rb") as file:
        batch = pickle.load(file)
    path.unlink()
    return batch


def _start(reader: Reader | Path, folder: Path) -> None:
    global _reader
    gc.freeze()  # or a collection could release the parent's buffers, through a driver that is not running
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the parent too, which ends the workers
    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # the parent's handler may save a checkpoint
    threading.Thread(target=_end_with_parent, args=(folder,), daemon=True).start()
    _reader = pickle.loads(reader.read_bytes()) if isinstance(reader, Path) else reader
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(1)  # its pool of threads hangs after a fork


def _end_with_parent(folder: Path) -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    shutil.rmtree(folder, ignore_errors=True)
    os._exit(1)


def _write_batch(position: int, path: Path) -> bool:
    """Whether that drew from a generator that the data set holds."""
    generators = list(_generators_in(_reader.dataset))
    before = pickle.dumps(generators)
    _write(_reader.batch(position), path)
    return pickle.dumps(generators) != before


def _generators_in(holder: object, depth: int = 3) -> Iterator[object]:
    if type(holder) in (np.random.Generator, np.random.RandomState, random.Random):
        yield holder
    elif depth and not isinstance(holder, ModuleType):
        for value in getattr(holder, "__dict__", {}).values():
            yield from _generators_in(value, depth - 1)
