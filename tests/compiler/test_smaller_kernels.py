"""A kernel that a driver spills or refuses is written again, with smaller tiles."""

import math
import re

import numpy as np
import pytest
from checks import assert_close, normal
from emitted import dry_run

import litenn as nn
from litenn.backend import programs
from litenn.backend.errors import KernelError, KernelTooLarge
from litenn.backend.opencl import cl
from litenn.backend.programs import Programs
from litenn.backend.traits import traits_of


def sums_in(source):
    """Of a work-item of a matrix product; 0 for other kernels."""
    found = re.search(r"work-item (\d+) × (\d+) of its sums", source.text)
    return math.prod(map(int, found.groups())) if found else 0


def large_product():
    x = np.zeros((2048, 2048), np.float32)
    nn.jit(nn.matmul)(x, x)


def test_a_spill_brings_a_smaller_tile():
    with dry_run("intel") as sources, pytest.MonkeyPatch.context() as patch:
        patch.setattr(Programs, "spills", lambda *_: sums_in(sources[-1]) > 32)
        large_product()
    assert [sums for sums in map(sums_in, sources) if sums] == [64, 32]


def test_a_refusal_brings_a_smaller_tile():
    with dry_run("apple") as sources, pytest.MonkeyPatch.context() as patch:
        noted = Programs.kernels

        def kernels(self, wanted):
            if max(map(sums_in, wanted)) > 32:
                raise KernelTooLarge
            return noted(self, wanted)

        patch.setattr(Programs, "kernels", kernels)
        large_product()
    assert 0 < max(map(sums_in, sources)) <= 32


def test_the_smallest_tile_runs_even_if_it_spills(device, monkeypatch):
    monkeypatch.setattr(device, "traits", traits_of(device.handle, "intel"))
    monkeypatch.setattr(Programs, "spills", lambda *_: True)
    a, b = normal(70, 33), normal(33, 41)
    assert_close(nn.jit(nn.matmul)(a, b).numpy(), a @ b)


def test_a_kernel_that_is_refused_at_every_size_is_named(monkeypatch):
    kernel = cl.Kernel
    monkeypatch.setattr(programs.cl, "Kernel", lambda program, name: kernel(program, "absent"))
    with pytest.raises(KernelError, match=r"the driver built tanh\w*, but cannot run it"):
        nn.jit(nn.tanh)(normal(3))
