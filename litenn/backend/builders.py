"""Processes that compile beside this one. Threads would not help, as drivers compile under one lock."""

import contextlib
import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Generator, Sequence
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import IO

from litenn.backend import driver
from litenn.backend.opencl import cl

_MOST_BUILDERS = 6  # a GPU's driver starts them one after another
_GPU_BYTES_EACH = 4 << 30  # each opens the device, which takes up to an eighth of this
_IDLE_SECONDS = 20
# Not multiprocessing, which would run the user's script again. An empty package saves importing all ops.
_PROGRAM = """
import sys
_, identity, position, folder, *sys.path = sys.argv
sys.modules["litenn"] = package = type(sys)("litenn")
package.__path__ = [folder]
from litenn.backend.builder import serve
serve(identity, position)
"""

Built = tuple[str, bytes | None]  # a program's text and its binary


class Builders:
    """They only save time. What one fails at, or is not ready for, is left to the caller."""

    def __init__(self, device: cl.Device) -> None:
        self.count = _count_for(device)
        self._device = driver.identity(device), str(device.platform.get_devices().index(device))
        self._waiting: SimpleQueue[tuple[str, SimpleQueue[Built]] | None] = SimpleQueue()
        self._feeders: list[threading.Thread] = []

    def start(self) -> None:
        """They take a second or more to get ready, and end when they have been idle for a while."""
        self._feeders = [each for each in self._feeders if each.is_alive()]
        with contextlib.suppress(RuntimeError):  # no thread starts while Python shuts down
            while len(self._feeders) < self.count:
                (feeder := threading.Thread(target=self._feed, daemon=True)).start()
                self._feeders.append(feeder)

    def stop(self) -> None:
        """Wait for them to end, and so to give back their part of the device's memory."""
        self._hand_back()
        for _ in self._feeders:
            self._waiting.put(None)
        for feeder in self._feeders:
            feeder.join(_IDLE_SECONDS)
        self._hand_back()

    def submit(self, text: str) -> SimpleQueue[Built]:
        """The answer comes some time after `start`. It has no binary if no builder could make one."""
        answer: SimpleQueue[Built] = SimpleQueue()
        self._waiting.put((text, answer))
        if not self.count:
            self._hand_back()
        return answer

    def share(self, texts: Sequence[str]) -> Generator[Built, None, None]:
        """Each text with its binary or, if it is the caller's to compile, with None."""
        done: SimpleQueue[Built] = SimpleQueue()
        try:
            for text in texts[1:]:
                self._waiting.put((text, done))
            yield texts[0], None
            for _ in texts[1:]:
                own = self._take(done) if done.empty() else None
                yield (own, None) if own else done.get()
        finally:
            while self._take(done):
                pass

    def _take(self, done: SimpleQueue[Built]) -> str | None:
        """A waiting text whose answer would go to `done`."""
        with contextlib.suppress(Empty):
            for _ in range(self._waiting.qsize()):
                task = self._waiting.get_nowait()
                if task and task[1] is done:
                    return task[0]
                self._waiting.put(task)
        return None

    def _hand_back(self) -> None:
        with contextlib.suppress(Empty):
            while True:
                if task := self._waiting.get_nowait():
                    task[1].put((task[0], None))

    def _feed(self) -> None:
        folder, pipe = str(Path(__file__).parents[1]), subprocess.PIPE
        command = [sys.executable, "-c", _PROGRAM, *self._device, folder, *map(str, sys.path)]
        try:
            with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL) as builder:
                assert builder.stdin and builder.stdout
                self._talk(builder.stdin, builder.stdout)
        except Exception:
            self.count = 0  # another would fail in the same way
            self._hand_back()

    def _talk(self, questions: IO[bytes], answers: IO[bytes]) -> None:
        pickle.load(answers)  # it is ready
        with contextlib.suppress(Empty):
            while task := self._waiting.get(timeout=_IDLE_SECONDS):
                (text, done), binary = task, None
                try:
                    pickle.dump(text, questions)
                    questions.flush()
                    binary = pickle.load(answers)
                finally:
                    done.put((text, binary))
        pickle.dump(None, questions)  # closing would not do, as a forked child may hold the pipe too


def _count_for(device: cl.Device) -> int:
    if chosen := os.environ.get("LITENN_BUILDERS", "").strip():
        if not chosen.isdecimal():
            raise ValueError(f"LITENN_BUILDERS must be a number of processes, such as 0, not {chosen!r}")
        return int(chosen)
    if getattr(sys, "frozen", False) or not sys.executable:  # there is no Python to start
        return 0
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    room = device.global_mem_size // _GPU_BYTES_EACH if device.type & cl.device_type.GPU else cores
    return min(cores - 1, room, _MOST_BUILDERS)
