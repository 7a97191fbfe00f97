"""Compiles kernels for GPUs that are not here: with Intel's `ocloc`, and for AMD with Clang."""

import re
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

from litenn.backend.programs import _LARGEST_BATCH
from litenn.backend.source import built_name, joined, key_of

ROCM_LIBRARY = Path("/usr/lib/x86_64-linux-gnu/amdgcn/bitcode")  # of Debian's rocm-device-libs
# Its part for one chip only says which instructions there are, and gfx1100 has all of gfx1030's that it uses.
ROCM_PARTS = (
    "opencl ocml ockl oclc_isa_version_1030 oclc_abi_version_400 oclc_wavefrontsize64_off oclc_daz_opt_off "
    "oclc_finite_only_off oclc_unsafe_math_off oclc_correctly_rounded_sqrt_off"
)


class Card(NamedTuple):
    family: str
    chip: str
    compute_units: int
    shuffle: str

    @property
    def traits(self):
        return {"compute_units": self.compute_units, "shuffle": self.shuffle}


CARDS = {
    "Arc A770": Card("intel", "dg2", 32, "khr"),
    "Iris Xe": Card("intel", "tgllp", 6, "khr"),
    "gfx1030": Card("amd", "gfx1030", 36, "amdgcn"),
    "gfx1100": Card("amd", "gfx1100", 48, "amdgcn"),
}


class Usage(NamedTuple):
    scratch_bytes: int  # of memory that stands in for registers, be it for spills or for private arrays
    local_bytes: int
    simd_width: int
    registers: int


def clang(text, flags):
    program = shutil.which("clang-19") or shutil.which("clang")
    assert program, "these tests need Clang"
    command = [program, "-x", "cl", "-cl-std=CL1.2", "-Xclang", "-finclude-default-header", *flags, "-"]
    return subprocess.run(command, input=text, capture_output=True, encoding="utf-8")


def distinct(sources):
    return list({key_of(each): each for each in sources}.values())


def one_program(sources):
    return joined(distinct(sources))


def usage_of(sources, card):
    """What each kernel needs on that card, by its source.

    Intel's compiler gives a kernel other code in a large program, so it gets them in batches, as from litenn.
    """
    if card.family == "intel":
        kernels, found = distinct(sources), {}
        for first in range(0, len(kernels), _LARGEST_BATCH):
            found |= _with_ocloc(joined(kernels[first : first + _LARGEST_BATCH]), card.chip)
    else:
        found = _with_clang(one_program(sources), card.chip)
    return {source: found[built_name(source)] for source in sources}


def _with_ocloc(text, chip):
    assert shutil.which("ocloc"), "these tests need ocloc, from Debian's intel-opencl-icd"
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "kernels.cl").write_text(text, encoding="utf-8")
        command = f"ocloc compile -file kernels.cl -device {chip} --format zebin"
        options = ["-options", "-cl-std=CL3.0 -cl-uniform-work-group-size -w"]
        done = subprocess.run([*command.split(), *options], cwd=folder, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        notes = next(Path(folder).glob("*.bin")).read_bytes().decode("latin-1")
    fields = (
        r"(?:per_thread_memory_buffers:.*? size|private_size|spill_size)",
        "slm_size",
        "simd_size",
        "grf_count",
    )
    return {
        part.split()[0]: Usage(*(_number(field, part) for field in fields))
        for part in re.split(r"\n  - name: +", notes)
        if "execution_env" in part
    }


def _with_clang(text, chip):
    parts = [
        ["-Xclang", "-mlink-builtin-bitcode", "-Xclang", ROCM_LIBRARY / f"{x}.bc"] for x in ROCM_PARTS.split()
    ]
    target = ["-target", "amdgcn-amd-amdhsa", f"-mcpu={chip}", "-nogpulib", "-O3", "-w", "-S", "-o", "-"]
    done = clang(text, [*target, *(flag for part in parts for flag in part)])
    assert done.returncode == 0, done.stderr
    fields = ("private_segment_fixed_size", "group_segment_fixed_size", "wavefront_size", "vgpr_count")
    return {
        re.search(r"\.symbol: +(\w+)", part)[1]: Usage(*(_number(field, part) for field in fields))
        for part in done.stdout.split("amdhsa.kernels:")[1].split("\n  - .args:")[1:]
    }


def _number(field, text):
    found = re.search(rf"{field}: +(\d+)", text, re.DOTALL)
    return int(found[1]) if found else 0
