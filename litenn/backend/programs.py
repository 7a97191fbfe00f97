"""Builds kernel text into programs, and remembers them in memory and on disk."""

import contextlib
import hashlib
import os
import re
import secrets
import warnings
from collections import OrderedDict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, cast

import platformdirs

from litenn.backend import pocl
from litenn.backend.errors import KernelError
from litenn.backend.opencl import cl

# NVIDIA's driver builds for sm_90, and refuses the instructions of sm_90a. So kernels hide those behind
# this comment. A program's binary is PTX text, which is built again without it, for the other target.
SM_90A = "// sm_90a: "

_OPTIONS = ["-cl-std=CL1.2", "-w"]
_KERNELS_KEPT = 4096
_DIGEST_BYTES = hashlib.sha256().digest_size


class Source(NamedTuple):
    """One kernel, and the helper functions that it calls."""

    name: str
    text: str
    helpers: tuple[str, ...] = ()
    is_program: bool = False  # a user's text is built alone: it keeps its names and its line numbers
    macros: tuple[str, ...] = ()  # that `text` defines

    def __str__(self) -> str:
        return "\n\n".join((*self.helpers, self.text))


def cache_folder() -> Path:
    return Path(os.environ.get("LITENN_CACHE") or platformdirs.user_cache_dir("litenn"))


def write_to_cache(path: Path, content: bytes) -> bool:
    """Write a file that other processes see whole or not at all. Failing is no error: a cache is optional."""
    draft = path.with_name(f"{secrets.token_hex(6)}.tmp")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        draft.write_bytes(content)
        draft.replace(path)
    except OSError:
        with contextlib.suppress(OSError):
            draft.unlink()
        return False
    return True


class Programs:
    """The kernels built for one device."""

    def __init__(self, context: cl.Context) -> None:
        self._context = context
        self._device = context.devices[0]
        self._built: OrderedDict[Source, tuple[cl.Program, str]] = OrderedDict()
        # PoCL has a disk cache of its own, and asking it for a binary compiles every kernel a second time.
        self.uses_disk = not pocl.is_pocl(self._device)
        self.builds = 0

    def kernels(self, sources: Sequence[Source]) -> list[cl.Kernel]:
        """A kernel object of its own for each source. New ones are built together, which is much quicker."""
        new = [source for source in dict.fromkeys(sources) if source not in self._built]
        self._built.update((each, (self._program(each.text), each.name)) for each in new if each.is_program)
        if parts := [source for source in new if not source.is_program]:
            text, names = _join(parts)
            program = self._program(text)
            self._built.update((source, (program, name)) for source, name in zip(parts, names))
        kernels = [cl.Kernel(*self._built[source]) for source in sources]
        for source in sources:
            self._built.move_to_end(source)
        while len(self._built) > _KERNELS_KEPT:
            self._built.popitem(last=False)
        return kernels

    def check(self, text: str) -> None:
        """Raise `KernelError` unless `text` builds."""
        self._program(text)

    def _program(self, text: str) -> cl.Program:
        device = self._device
        key = "\0".join((device.platform.version, device.name, device.driver_version, *_OPTIONS, text))
        path = cache_folder() / "programs" / hashlib.sha256(key.encode()).hexdigest()
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", cl.CompilerWarning)
            program = self._load(path) if self.uses_disk else None
            if program is None:
                program = self._compile(text)
                if self.uses_disk:
                    binary = _binary(program)
                    write_to_cache(path, hashlib.sha256(binary).digest() + binary)
        return program

    def _compile(self, text: str) -> cl.Program:
        self.builds += 1
        try:
            program = _built(cl.Program(self._context, text))
            if SM_90A in text:
                ptx = re.sub(rb"\.target sm_90\b", b".target sm_90a", _binary(program)).replace(
                    SM_90A.encode(), b""
                )
                program = _built(cl.Program(self._context, [self._device], [ptx]))
            return program
        except (cl.RuntimeError, cl.LogicError) as error:
            raise KernelError(_explain(str(error), text)) from None

    def _load(self, path: Path) -> cl.Program | None:
        with contextlib.suppress(OSError, cl.Error):
            stored = path.read_bytes()
            digest, binary = stored[:_DIGEST_BYTES], stored[_DIGEST_BYTES:]
            if hashlib.sha256(binary).digest() == digest:  # a damaged binary can crash a driver
                return _built(cl.Program(self._context, [self._device], [binary]))
        return None


def _built(program: cl.Program) -> cl.Program:
    program.build(_OPTIONS)
    return program


def _binary(program: cl.Program) -> bytes:
    return bytes(cast(list[bytes], program.get_info(cl.program_info.BINARIES))[0])


def _join(sources: Sequence[Source]) -> tuple[str, list[str]]:
    """One program of all the sources, and the name that each kernel has in it."""
    sections = list(dict.fromkeys(helper for source in sources for helper in source.helpers))
    names: list[str] = []
    for position, source in enumerate(sources):
        name = f"{source.name}_{position}" if source.name in names else source.name
        names.append(name)
        renaming = [f"#define {source.name} {name}"] if name != source.name else []
        macros = [*source.macros, *[source.name] * len(renaming)]
        sections.append("\n".join((*renaming, source.text, *(f"#undef {macro}" for macro in macros))))
    return "\n\n".join(sections) + "\n", names


def _explain(log: str, text: str) -> str:
    """The driver's log, followed by the lines that it complains about."""
    lines = text.splitlines()
    numbers = sorted({int(number) for number in re.findall(r":(\d+):\d+", log)})
    quoted = [f"line {number}: {lines[number - 1].strip()}" for number in numbers if 0 < number <= len(lines)]
    return "\n".join(("the driver could not build a kernel.", log, *quoted))
