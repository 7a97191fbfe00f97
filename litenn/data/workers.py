"""Processes that read a pass's batches ahead of the loop that uses them.

Batches come back in files. A pool waits for ever on a worker that dies halfway through a long message, and
its thread would compete with the training loop for Python's lock to read one.
"""

import functools
import gc
import multiprocessing
import os
import pickle
import shutil
import signal
import sys
import tempfile
import threading
import warnings
import weakref
from collections import deque
from collections.abc import Callable, Generator
from concurrent.futures import Future
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
from contextlib import closing
from pathlib import Path
from typing import Any

from litenn.backend.scratch import Scratch
from litenn.core.sites import users_frame
from litenn.data import open_files
from litenn.data.copies import CannotCopy, Copy
from litenn.data.holdings import Holdings
from litenn.data.reading import Reader

_AHEAD = 2  # batches for each worker
_NEEDS_OF_SPAWN = (
    "Workers that are not forked need the data set and `collate` at the top level of a .py file, and the "
    'script\'s own work under `if __name__ == "__main__":`'
)

_own_copy: Callable[[], Copy]  # in a worker


def read_ahead(reader: Reader, workers: int) -> Generator[Any, None, None]:
    """Workers only save time. From a batch that they might get wrong on, this process reads."""
    remaining = reader.plan.positions
    try:
        with closing(_from_workers(reader, workers)) as batches:
            for batch in batches:
                remaining = remaining[1:]
                yield batch
    except (CannotCopy, OSError) as cause:
        message = f"Loader reads without its workers, which is slower: {cause}"
        warnings.warn(message, RuntimeWarning, stacklevel=users_frame()[1])
    yield from map(reader.batch, remaining)


def _from_workers(reader: Reader, workers: int) -> Generator[Any, None, None]:
    # A forked worker needs no pickles and no guard in the script. It cannot use OpenCL, and need not.
    can_fork = sys.platform == "linux" and multiprocessing.get_start_method(allow_none=True) != "spawn"
    starter = multiprocessing.get_context("fork" if can_fork else "spawn")
    positions = reader.plan.positions
    with Scratch("loader", Path(tempfile.gettempdir())) as folder:
        if can_fork:
            make_copy = functools.partial(_inherited, Copy(reader), open_files.places())
        else:
            settings = Holdings(reader.dataset, reader.collate).settings()
            make_copy = functools.partial(_unpickled, _stored(reader, folder / "reader"), settings)
        pool = ProcessPoolExecutor(workers, starter, _start, (make_copy, folder))
        under_way: deque[Future[None]] = deque()
        stop = weakref.finalize(pool, _stop, pool, under_way)  # at exit too, while Python is still whole
        position = positions.start
        try:
            for position in positions:
                end = min(position + 1 + _AHEAD * workers, positions.stop)
                for later in range(position + len(under_way), end):
                    under_way.append(pool.submit(_write_batch, later, folder / str(later)))
                under_way[0].result()
                under_way.popleft()
                yield _taken(folder / str(position))
        except BrokenProcessPool:
            raise RuntimeError(
                f"Loader: a worker died, at batch {position} or soon after. It may have crashed or run out "
                "of memory; workers=0 reads in this process" + ("" if can_fork else f". {_NEEDS_OF_SPAWN}")
            ) from None
        finally:
            stop()


def _stop(pool: ProcessPoolExecutor, under_way: deque[Future[None]]) -> None:
    if under_way:
        for process in list(pool._processes.values()):
            process.kill()  # before Python 3.14, a pool has no public way to do this
    pool.shutdown()


def _stored(reader: Reader, path: Path) -> Path:
    try:
        with path.open("wb") as file:
            pickle.dump(reader, file, pickle.HIGHEST_PROTOCOL)
    except (AttributeError, TypeError, pickle.PicklingError) as error:
        raise TypeError(f"Loader: {error}. {_NEEDS_OF_SPAWN}. Or pass workers=0") from error
    return path


def _taken(path: Path) -> Any:
    with path.open("rb") as file:
        batch = pickle.load(file)
    path.unlink()
    return batch


def _start(make_copy: Callable[[], Copy], folder: Path) -> None:
    global _own_copy
    _own_copy = functools.cache(make_copy)  # made for the first batch, whose errors reach the parent
    gc.freeze()  # or a collection could release the parent's buffers, through a driver that is not running
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the parent too, which ends the workers
    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # the parent's handler may save a checkpoint
    threading.Thread(target=_end_with_parent, args=(folder,), daemon=True).start()


def _inherited(copy: Copy, places: open_files.Places) -> Copy:
    open_files.reopen(places)
    _use_one_thread()
    return copy


def _unpickled(path: Path, settings: dict[str, int]) -> Copy:
    try:
        copy = Copy(pickle.loads(path.read_bytes()))
    except (AttributeError, ImportError) as error:
        raise RuntimeError(f"Loader: {error}. {_NEEDS_OF_SPAWN}. Or pass workers=0") from error
    for name, checksum in copy.holdings.settings().items():
        if settings.get(name, checksum) != checksum:
            raise CannotCopy(
                f"they import the program afresh, and so get another value of {name}. "
                "Make it an attribute of the data set"
            )
    _use_one_thread()
    return copy


def _use_one_thread() -> None:
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(1)  # its pool of threads hangs after a fork


def _end_with_parent(folder: Path) -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    shutil.rmtree(folder, ignore_errors=True)
    os._exit(1)


def _write_batch(position: int, path: Path) -> None:
    _own_copy().write_batch(position, path)
