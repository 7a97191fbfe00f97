"""Finds the program that holds a kernel: in memory, on disk, or by building it."""

import contextlib
import math
from collections import OrderedDict
from collections.abc import Iterable, Sequence
from queue import SimpleQueue

from litenn.backend import cache, driver, environment, intel, pocl
from litenn.backend.builders import Builders, Built
from litenn.backend.errors import KernelTooLarge
from litenn.backend.families import AMD, family_of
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
        self._requests: dict[str, SimpleQueue[Built]] = {}
        self._refused: set[str] = set()  # requests that a builder failed at
        self.builds = 0

    def kernels(self, sources: Sequence[Source]) -> list[cl.Kernel]:
        """A kernel object of its own for each source. New ones are best asked for together."""
        wanted = {key_of(source): source for source in sources}
        self._load(source for key, source in wanted.items() if key not in self._built)
        if new := [source for key, source in wanted.items() if key not in self._built]:
            self._build(new)
        kernels = [_kernel(self._built[key_of(source)], source) for source in sources]
        for key in wanted:
            self._built.move_to_end(key)
        while len(self._built) > _KERNELS_KEPT:
            self._built.popitem(last=False)
        return kernels

    def request(self, sources: Sequence[Source]) -> bool:
        """Whether `kernels` has them all. The builders get those that it has not, and nobody waits."""
        self._take_answers()
        wanted = {key_of(source): source for source in sources}
        for key, source in wanted.items():
            if not any(key in each for each in (self._built, self._requests, self._refused)):
                self._load([source])
                if key not in self._built:
                    self._requests[key] = self.builders.submit(self._text([source]))
        if self._requests:
            self.builders.start()
        return all(key in self._built for key in wanted)

    @property
    def is_building(self) -> bool:
        """Whether the builders still owe the answer to a request."""
        return any(answer.empty() for answer in self._requests.values())

    def spills(self, kernel: cl.Kernel) -> bool:
        """Whether the driver says that it keeps values in memory for want of registers."""
        (device,) = self._context.devices
        if device.type & cl.device_type.GPU and family_of(device) is AMD:
            return bool(kernel.get_work_group_info(cl.kernel_work_group_info.PRIVATE_MEM_SIZE, device))
        return bool(intel.spilled_bytes(kernel, device))

    def check(self, text: str) -> None:
        """Raise `KernelError` unless `text` builds."""
        driver.compiled(self._context, text)

    def _load(self, sources: Iterable[Source]) -> None:
        programs: dict[bytes, cl.Program | None] = {}
        for source in sources:
            checksum = cache.checksum_for(self._disk_key(key_of(source)))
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
        batches = {self._text(batch): batch for batch in self._batches(sources)}
        with (
            self._progress.showing(len(sources)) as advance,
            contextlib.closing(self.builders.share(list(batches))) as results,
        ):
            for text, binary in results:
                if (program := self._loaded(binary)) is None or binary is None:
                    program = driver.compiled(self._context, text)
                    binary = driver.binary_of(program)
                self._keep(program, binary, [*map(key_of, batches[text])])
                advance(len(batches[text]))

    def _take_answers(self) -> None:
        for key in [key for key, answer in self._requests.items() if not answer.empty()]:
            _, binary = self._requests.pop(key).get()
            if binary and (program := self._loaded(binary)):
                self._keep(program, binary, [key])
            else:
                self._refused.add(key)

    def _text(self, sources: Sequence[Source]) -> str:
        return (pocl.program_text if self._is_pocl else joined)(sources)

    def _keep(self, program: cl.Program, binary: bytes, keys: Sequence[str]) -> None:
        self.builds += 1
        cache.store(binary, map(self._disk_key, keys))
        self._built.update(dict.fromkeys(keys, program))

    def _batches(self, sources: Sequence[Source]) -> list[list[Source]]:
        """Of about equal work, and as many for each process."""
        alone = [each for each in sources if driver.builds_alone(each)]
        own = sorted((each for each in sources if each not in alone), key=lambda each: -len(str(each)))
        processes = self.builders.count + 1
        count = min(processes * math.ceil(len(own) / (processes * _LARGEST_BATCH)), len(own))
        return [own[first::count] for first in range(count)] + [[each] for each in alone]

    def _disk_key(self, key: str) -> str:
        return digest(self._identity, key, *environment.compiler_settings())


def _kernel(program: cl.Program, source: Source) -> cl.Kernel:
    try:
        return cl.Kernel(program, built_name(source))
    except cl.Error as error:  # Apple's driver only now finds that a kernel is over its budget
        raise KernelTooLarge(f"the driver built {source.name}, but cannot run it: {error}") from None


def _names_in(program: cl.Program) -> list[str]:
    return str(program.get_info(cl.program_info.KERNEL_NAMES)).split(";")
