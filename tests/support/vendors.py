"""Compiles kernels for GPUs that are not here: with Intel's `ocloc`, and for AMD with Clang."""

import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

from litenn.backend import driver
from litenn.backend.programs import _LARGEST_BATCH
from litenn.backend.source import built_name, joined, key_of

ROCM_LIBRARY = Path("/usr/lib/x86_64-linux-gnu/amdgcn/bitcode")  # of Debian's rocm-device-libs
# Its part for a chip only says which instructions there are. Later chips have all of gfx1030's that it uses.
ROCM_PARTS = (
    "opencl ocml ockl oclc_isa_version_1030 oclc_abi_version_400 oclc_wavefrontsize64_off oclc_daz_opt_off "
    "oclc_finite_only_off oclc_unsafe_math_off oclc_correctly_rounded_sqrt_off"
)


class Card(NamedTuple):
    family: str
    chip: str
    compute_units: int
    shuffle: str
    matrix_instructions: tuple[str, ...] = ()
    version: str = "OpenCL 3.0"

    @property
    def traits(self):
        return {name: getattr(self, name) for name in ("compute_units", "shuffle", "matrix_instructions")}


CARDS = {
    "Arc A770": Card("intel", "dg2", 32, "khr"),
    "Iris Xe": Card("intel", "tgllp", 6, "khr"),
    "gfx1030": Card("amd", "gfx1030", 36, "amdgcn"),
    "gfx1100": Card("amd", "gfx1100", 48, "amdgcn"),
}


def _with_16_lanes():
    """Debian 12's ocloc knows no Arc B. Ponte Vecchio has its lanes, but fails there in OpenCL C 3.0."""
    if shutil.which("ocloc") and subprocess.run(["ocloc", "ids", "bmg"], capture_output=True).returncode == 0:
        return {"Arc B580 with XMX": Card("intel", "bmg", 20, "khr", ("xmx16",))}
    return {"Ponte Vecchio with XMX": Card("intel", "pvc", 20, "khr", ("xmx16",), "OpenCL 2.0")}


MATRIX_CARDS = {
    "Arc A770 with XMX": CARDS["Arc A770"]._replace(matrix_instructions=("xmx8",)),
    **_with_16_lanes(),
    "gfx1100 with WMMA": CARDS["gfx1100"]._replace(matrix_instructions=("wmma_rdna3",)),
    "gfx1201 with WMMA": Card("amd", "gfx1201", 32, "amdgcn", ("wmma_rdna4",)),
}


class Usage(NamedTuple):
    scratch_bytes: int  # of memory that stands in for registers, be it for spills or for private arrays
    local_bytes: int
    simd_width: int
    registers: int
    matrix_products: int  # `dpas` or `v_wmma` instructions in its machine code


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
        found = {}
        for batch in _batches(distinct(sources)):
            found |= _with_ocloc(joined(batch), card)
    else:
        found = _with_clang(one_program(sources), card)
    return {source: found[built_name(source)] for source in sources}


def _batches(sources):
    others = [each for each in sources if not driver.builds_alone(each)]
    yield from (others[first : first + _LARGEST_BATCH] for first in range(0, len(others), _LARGEST_BATCH))
    yield from ([each] for each in sources if driver.builds_alone(each))


def _with_ocloc(text, card):
    assert shutil.which("ocloc"), "these tests need ocloc, from Debian's intel-opencl-icd"
    options, settings = driver.options_for(text, card.version), {}
    if card.matrix_instructions:
        options = [*options, "-Dcl_intel_subgroup_matrix_multiply_accumulate"]  # as later drivers define it
        settings = {"IGC_ShaderDumpEnable": "1", "IGC_DumpToCustomDir": "."}
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "kernels.cl").write_text(text, encoding="utf-8")
        command = f"ocloc compile -file kernels.cl -device {card.chip} --format zebin -options".split()
        done = subprocess.run(
            [*command, " ".join(options)],
            cwd=folder,
            env=os.environ | settings,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        notes = next(Path(folder).glob("kernels*.bin")).read_bytes().decode("latin-1")
        listings = [path.read_text("latin-1") for path in Path(folder).glob("*.asm")]
    fields = (
        r"(?:per_thread_memory_buffers:.*? size|private_size|spill_size)",
        "slm_size",
        "simd_size",
        "grf_count",
    )

    def usage(name, part):
        tries = [each for each in listings if f"//.kernel {name}" in each]
        products = min((len(re.findall(r"^\s+dpas\.", each, re.MULTILINE)) for each in tries), default=0)
        return Usage(*(_number(field, part) for field in fields), products)

    parts = {part.split()[0]: part for part in re.split(r"\n  - name: +", notes) if "execution_env" in part}
    return {name: usage(name, part) for name, part in parts.items()}


def _with_clang(text, card):
    parts = [
        ["-Xclang", "-mlink-builtin-bitcode", "-Xclang", ROCM_LIBRARY / f"{x}.bc"] for x in ROCM_PARTS.split()
    ]
    target = ["-target", "amdgcn-amd-amdhsa", f"-mcpu={card.chip}", "-nogpulib", "-O3", "-S", "-o", "-"]
    options = driver.options_for(text, card.version)
    done = clang(text, [*target, *options, *(flag for part in parts for flag in part)])
    assert done.returncode == 0, done.stderr
    code, notes = done.stdout.split("amdhsa.kernels:")
    fields = ("private_segment_fixed_size", "group_segment_fixed_size", "wavefront_size", "vgpr_count")

    def usage(name, part):
        listing = code.partition(f"\n{name}:")[2].partition(".Lfunc_end")[0]
        return Usage(*(_number(field, part) for field in fields), listing.count("\tv_wmma_"))

    kernels = {re.search(r"\.symbol: +(\w+)", part)[1]: part for part in notes.split("\n  - .args:")[1:]}
    return {name: usage(name, part) for name, part in kernels.items()}


def _number(field, text):
    found = re.search(rf"{field}: +(\d+)", text, re.DOTALL)
    return int(found[1]) if found else 0
