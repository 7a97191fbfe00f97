"""Reads one batch on the host, with the same result in any process and at any time."""

import os
import random
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import numpy as np

from litenn.data.passes import Pass
from litenn.data.stacking import emptied, stacked, with_arrays

Collate = Callable[[list[Any]], Any]

_seeding = threading.RLock()  # threads share the global generators, so they take turns


class Reader(NamedTuple):
    dataset: Any
    collate: Collate | None
    plan: Pass

    def batch(self, position: int) -> Any:
        indices = self.plan.rows(position).tolist()
        with _seeded(*self.plan.key, position):
            return self._collated(indices) if indices else emptied(self._collated([0]))

    def _collated(self, indices: list[int]) -> Any:
        examples = [self._example(index) for index in indices]
        if self.collate is None:
            return stacked(examples, indices)
        try:
            return self.collate(examples)
        except (Exception, SystemExit) as error:
            raise _failure(f"collate, given the examples {indices},", error) from error

    def _example(self, index: int) -> Any:
        try:
            return self.dataset[index] if self.collate else with_arrays(self.dataset[index])
        except (Exception, SystemExit) as error:
            raise _failure(f"example {index}", error) from error


def _failure(culprit: str, error: BaseException) -> RuntimeError:
    """Not of the error's own type: a StopIteration or a SystemExit would end a run without a word."""
    return RuntimeError(f"Loader: {culprit} raised {type(error).__name__}: {error}")


@contextmanager
def _seeded(*key: int) -> Iterator[None]:
    """Inside, the global generators start from `key`. Afterwards they go on as if nothing had been drawn."""
    python_seed, numpy_seed, torch_seed = np.random.SeedSequence(key).generate_state(3).tolist()
    with _seeding, ExitStack() as afterwards:
        afterwards.callback(random.setstate, random.getstate())
        random.seed(python_seed)
        afterwards.callback(np.random.set_state, np.random.get_state(legacy=False))
        np.random.seed(numpy_seed)
        if torch := sys.modules.get("torch"):
            afterwards.callback(torch.set_rng_state, torch.get_rng_state())
            torch.default_generator.manual_seed(torch_seed)
        yield


def _forget_other_threads() -> None:
    global _seeding
    _seeding = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_other_threads)
