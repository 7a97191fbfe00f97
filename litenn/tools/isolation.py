"""Runs work in a child process, so that a driver that crashes or hangs takes only that child with it."""

import multiprocessing
import signal
from collections.abc import Callable, Iterable, Iterator
from multiprocessing.connection import Connection
from typing import TypeVar

T = TypeVar("T")


class ChildFailed(Exception):
    """The child raised an exception, crashed or hung. The message says which."""


class ChildTimedOut(ChildFailed):
    """The child took too long, and was stopped."""


def isolated(work: Callable[[], Iterable[T]], patience: Callable[[], float]) -> Iterator[T]:
    """The items of `work()`, as a child makes them. `patience()` is how many seconds the next may take."""
    spawning = multiprocessing.get_context("spawn")  # OpenCL does not survive a fork
    receiver, sender = spawning.Pipe(duplex=False)
    child = spawning.Process(target=_serve, args=(work, sender), daemon=True)
    child.start()
    sender.close()
    try:
        while receiver.poll(seconds := max(patience(), 0)):
            message = receiver.recv()
            if isinstance(message, StopIteration):
                return
            if isinstance(message, ChildFailed):
                raise message
            yield message
        raise ChildTimedOut(f"no answer within {seconds:g} s")
    except (EOFError, ConnectionError):
        child.join()
        raise ChildFailed(f"the process crashed ({_cause(child.exitcode or 0)})") from None
    finally:
        child.kill()
        child.join()
        receiver.close()


def _serve(work: Callable[[], Iterable[object]], sender: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent, which then stops the child
    try:
        for item in work():
            sender.send(item)
        sender.send(StopIteration())
    except Exception as error:
        sender.send(ChildFailed(f"{type(error).__name__}: {error}"))


def _cause(exit_code: int) -> str:
    return str(signal.strsignal(-exit_code)) if exit_code < 0 else f"exit code {exit_code}"
