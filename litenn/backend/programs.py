"""Finds the program that holds a kernel: in memory, on disk, or by building it."""

import contextlib
import math
from collections import OrderedDict
from collections.abc import Iterable, Sequence

from litenn.backend import cache, driver, pocl
from litenn.backend.builders import Builders
from litenn.backend.opencl import cl
from litenn.backend.progress import Progress
from litenn.backend.source import Source, built_name, digest, joined, key_of

_KERNELS_KEPT = 4096
_LARGEST_BATCH = 2  # kernels in one program, which costs some time of its own


class Programs:
    """The kernels built for one device."""

    def __init__(self, context: cl.Context) -> None:
        (device,) = context.devices
        self._context, self._identity = context, driver.identity(device)
        self._built: OrderedDict[str, cl.Program] = OrderedDict()
        self.builders, self._progress = Builders(device), Progress()
        self._is_pocl = pocl.is_pocl(device)
        self.builds = 0

    def kernels(self, sources: Sequence[Source]) -> list[cl.Kernel]:
        """A kernel object of its own for each source. New ones are best asked for together."""
        wanted = {key_of(source): source for source in sources}
        self._load(source for key, source in wanted.items() if key not in self._built)
        if new := [source for key, source in wanted.items() if key not in self._built]:
            self._build(new)
        kernels = [cl.Kernel(self._built[key_of(source)], built_name(source)) for source in sources]
        for key in wanted:
            self._built.move_to_end(key)
        while len(self._built) > _KERNELS_KEPT:
            self._built.popitem(last=False)
        return kernels

    def check(self, text: str) -> None:
        """Raise `KernelError` unless `text` builds."""
        driver.compiled(self._context, text)

    def _load(self, sources: Iterable[Source]) -> None:
        programs: dict[bytes, cl.Program | None] = {}
        for source in sources:
            checksum = cache.checksum_for(self._disk_key(source))
            if checksum not in programs:
                programs[checksum] = self._loaded(cache.binary_with(checksum))
            if (program := programs[checksum]) and built_name(source) in _names_in(program):
                self._built[key_of(source)] = program

    def _loaded(self, binary: bytes | None) -> cl.Program | None:
        with contextlib.suppress(cl.Error):
            return driver.loaded(self._context, binary) if binary else None
        return None

    def _build(self, sources: Sequence[Source]) -> None:
        self.builders.start()  # even for one kernel: a model's weights are made just before its first step
        batches = {
            (pocl.program_text if self._is_pocl else joined)(batch): batch for batch in self._batches(sources)
        }
        with (
            self._progress.showing(len(sources)) as advance,
            contextlib.closing(self.builders.share(list(batches))) as results,
        ):
            for text, binary in results:
                self.builds += 1
                if (program := self._loaded(binary)) is None or binary is None:
                    program = driver.compiled(self._context, text)
                    binary = driver.binary_of(program)
                cache.store(binary, map(self._disk_key, batches[text]))
                self._built.update(dict.fromkeys(map(key_of, batches[text]), program))
                advance(len(batches[text]))

    def _batches(self, sources: Sequence[Source]) -> list[list[Source]]:
        """Of about equal work, and as many for each process."""
        own = sorted((each for each in sources if not each.is_program), key=lambda each: -len(str(each)))
        processes = self.builders.count + 1
        count = min(processes * math.ceil(len(own) / (processes * _LARGEST_BATCH)), len(own))
        return [own[first::count] for first in range(count)] + [[x] for x in sources if x.is_program]

    def _disk_key(self, source: Source) -> str:
        return digest(self._identity, key_of(source))


def _names_in(program: cl.Program) -> list[str]:
    return str(program.get_info(cl.program_info.KERNEL_NAMES)).split(";")
