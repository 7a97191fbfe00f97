"""How much of the ranks' joined batch this one holds. A pass's last batch need not divide evenly."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager


class Share(threading.local):
    """Of the batch that this thread drew last. `nn.distributed` reads it."""

    was_empty = False
    _shards, _weight = 1, 1.0

    @contextmanager
    def held(self, rows: int, joined_rows: int, shards: int) -> Iterator[None]:
        """Surrounds the body of the user's loop."""
        self._shards, self._weight, self.was_empty = shards, rows * shards / joined_rows, not rows
        try:
            yield
        finally:
            self._weight = 1.0

    def weight(self, ranks: int) -> float:
        """The factor that turns the mean over so many ranks into the mean over their rows."""
        return self._weight if self._shards == ranks else 1.0


share = Share()
