"""Evidence about devices that we do not own, from Debian's packages `oclgrind` and `clang`."""

import math
import subprocess
import sys
from itertools import product
from pathlib import Path

import numpy as np
import portable_jobs
import pytest
from checks import assert_close, child_environment
from emitted import dry_run
from portable_jobs import FAULTS, JOBS, on_matrix_units, results_of
from vendors import CARDS, MATRIX_CARDS, clang, distinct, one_program, usage_of

import litenn as nn
from litenn.backend import driver, pocl
from litenn.backend.opencl import cl
from litenn.backend.traits import traits_of
from litenn.compiler.codegen import helpers, templates
from litenn.compiler.codegen.expressions import words_in

pytestmark = [pytest.mark.portable, pytest.mark.slow]

PACKAGE = Path(nn.__file__).parent
STYLES = ["cpu", "gpu"]
FAMILIES = ["intel", "amd", "apple"]
BY_FAMILY = ["matmul", "convolution", "wide_heads", "long_rows", "lstm_and_gru", "chains"]
# Files, or folders.
FOR_SOME_DRIVERS = {
    "matrix_units",
    "pipelined",
    "copying",
    "rounding",
    "results",
    "teams",
    "counting",
    "waiting",
    "pocl_builtins",
    "shuffles",
    "shuffle_probe",
}
OCLGRIND = [
    *("oclgrind", "--data-races", "--uninitialized", "--max-errors", "5", "--num-threads", "1"),
    # Optimised code has instructions that Oclgrind does not know, and loses the reads of unset values.
    *("--build-options", "-cl-opt-disable"),
    # It charges a kernel for the local memory of all those whose names start with its own.
    *("--local-mem-size", str(1 << 20)),
]
STRICT = [
    *("-target", "spir64", "-fsyntax-only", "-Wall", "-pedantic", "-Werror"),
    *("-Xclang", "-cl-ext=-all"),  # so no `double`
    *("-Wno-unused-variable", "-Wno-constant-logical-operand"),  # an axis of size 1 leaves both behind
]
MAKERS_BUILT_INS = """
float8 __attribute__((overloadable)) multiply(int8, int8, float8);
float8 __attribute__((overloadable)) multiply(short8, int8, float8);
float8 __attribute__((overloadable)) multiply(short8, short8, float8);
float8 __attribute__((overloadable)) multiply(short16, short16, float8);
int permute(int, int);
#define intel_sub_group_bf16_bf16_matrix_mad_k16 multiply
#define __builtin_amdgcn_wmma_f32_16x16x16_bf16_w32 multiply
#define __builtin_amdgcn_wmma_f32_16x16x16_bf16_w32_gfx12 multiply
#define __builtin_amdgcn_ds_bpermute permute
"""


def simulate(job, style, folder):
    """Oclgrind's findings, and the job's results."""
    settings = {"LITENN_KERNELS": style, "LITENN_DEVICE": "Oclgrind", "LITENN_CACHE": str(folder)}
    log, saved = folder / "findings", folder / "results.npz"
    done = subprocess.run(
        [*OCLGRIND, "--log", log, sys.executable, portable_jobs.__file__, job, saved],
        env=child_environment(**settings),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    with np.load(saved) as results:
        return log.read_text(), list(results.values())


def sources_of(job, style):
    with dry_run(style, shuffle="") as sources:
        results_of(job)
    return sources


@pytest.mark.parametrize(("job", "style"), [*product(JOBS, STYLES), *product(BY_FAMILY, FAMILIES)])
@pytest.mark.sweep(4)
def test_oclgrind_finds_nothing_and_agrees_with_the_device(job, style, tmp_path):
    findings, results = simulate(job, style, tmp_path)
    assert findings == ""
    for result, expected in zip(results, results_of(job), strict=True):
        assert_close(result, expected, 2e-4)


def test_oclgrind_finds_nothing_in_the_rounds_of_a_merged_launch(tmp_path):
    findings, results = simulate("merged in rounds", "gpu", tmp_path)
    assert findings == ""
    for result, expected in zip(results, results_of("training"), strict=True):
        assert_close(result, expected, 2e-4)


@pytest.mark.parametrize("fault", FAULTS)
def test_oclgrind_finds_a_planted_fault(fault, tmp_path):
    assert fault in simulate(fault, "gpu", tmp_path)[0]


def test_the_jobs_use_every_template_and_function(monkeypatch):
    used, load = set(), templates._environment.get_template

    def noting(name, *others):
        used.add(PACKAGE / name)
        return load(name, *others)

    monkeypatch.setattr(templates._environment, "get_template", noting)
    called = {
        each
        for job in JOBS
        for style in STYLES
        for source in sources_of(job, style)
        for each in source.helpers
    }
    for path in PACKAGE.rglob("*.cl"):
        if path not in used and FOR_SOME_DRIVERS.isdisjoint((path.stem, path.parent.name)):
            text = path.read_text("utf-8")
            functions = {function for function in helpers._functions.values() if function in text}
            functions -= {each for each in functions if "asm(" in "".join(helpers.needed_by(words_in(each)))}
            assert functions, f"no job uses {path}"
            assert functions - called == set()


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize("job", JOBS)
def test_kernels_are_strict_opencl_c(job, style):
    done = clang(one_program(sources_of(job, style)), STRICT)
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize("card", MATRIX_CARDS.values(), ids=MATRIX_CARDS)
def test_kernels_for_matrix_units_are_strict_but_for_their_makers_built_ins(card):
    with dry_run(card.family, **card.traits | {"shuffle": ""}) as sources:
        on_matrix_units()
    assert sum("_by_" in source.text for source in sources) >= 15
    done = clang(MAKERS_BUILT_INS + one_program(sources), STRICT)
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize("job", JOBS)
@pytest.mark.sweep(4)
def test_pocl_builds_kernels_without_its_header(job, style):
    """It would fall back on the header silently, and only be slow."""
    device = next(each for each in nn.devices.get_all() if pocl.is_pocl(each.handle))
    sources = distinct(sources_of(job, style))
    program = cl.Program(device.runtime.context, pocl.program_text(sources))
    assert driver._built(program, [*driver._OPTIONS, pocl.WITHOUT_HEADER]).num_kernels == len(sources)


@pytest.mark.parametrize("value", ["0.1", "get_sub_group_size()", "({ 1.0f; })"])
def test_strict_means_no_doubles_and_no_extensions(value):
    kernel = "__kernel void k(__global float* y) {{ y[0] = {}; }}\n"
    assert clang(kernel.format("0.1f"), STRICT).returncode == 0
    assert clang(kernel.format(value), STRICT).returncode != 0


@pytest.mark.parametrize(("group_size", "local_bytes"), [(1, 16384), (64, 16384), (256, 16384), (256, 32768)])
@pytest.mark.parametrize("job", [job for job in JOBS if not job.startswith("table")])
@pytest.mark.sweep(10)
def test_a_device_with_low_limits(job, group_size, local_bytes, device, monkeypatch):
    expected = results_of(job)
    limits = {"group_size": group_size, "local_bytes": local_bytes, "max_arguments": 120}
    monkeypatch.setattr(device, "traits", traits_of(device.handle, "gpu")._replace(**limits))
    with nn.profile() as profile:
        results = results_of(job)
    for result, wanted in zip(results, expected, strict=True):
        assert_close(result, wanted, 2e-4)

    launches = [kernel.description for kernel in profile.kernels]
    assert max(math.prod(each.local_size or ()) for each in launches) <= group_size
    usages = usage_of([each.source for each in launches], CARDS["gfx1030"])
    assert max(each.local_bytes for each in usages.values()) <= local_bytes
