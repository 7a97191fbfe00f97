"""Tells someone at a terminal why nothing happens. Pipes and logs get nothing."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from tqdm import tqdm

_PATIENCE = 1.0  # seconds
_TICK = 0.2


class Progress:
    """Builds that follow one another closely, as those of eager ops do, count as one wait."""

    def __init__(self) -> None:
        self._started = self._ended = -float("inf")
        self._total = self._done = 0

    @contextmanager
    def showing(self, kernels: int) -> Iterator[Callable[[int], None]]:
        """Gives a function to call with the number of kernels that have just been built."""
        if time.monotonic() - self._ended > _PATIENCE:
            self._started, self._total = time.monotonic(), 0
        self._done, self._total = self._total, self._total + kernels
        is_over = threading.Event()
        painter = threading.Thread(target=self._paint, args=(is_over,), daemon=True)
        try:
            if getattr(sys.stderr, "isatty", bool)():
                with suppress(RuntimeError):  # no thread starts while Python shuts down
                    painter.start()
            yield self._advance
        finally:
            is_over.set()
            if painter.is_alive():
                painter.join()
            self._ended = time.monotonic()

    def _advance(self, kernels: int) -> None:
        self._done += kernels

    def _paint(self, is_over: threading.Event) -> None:
        if is_over.wait(self._started + _PATIENCE - time.monotonic()):
            return
        form = "litenn is compiling kernels: {n} of {total} |{bar:20}|"
        with tqdm(total=self._total, initial=self._done, leave=False, bar_format=form) as bar:
            while not is_over.wait(_TICK):
                bar.update(self._done - bar.n)
