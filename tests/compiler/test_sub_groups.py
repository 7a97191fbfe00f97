"""Shuffles within a sub-group give the bits that local memory gives."""

import numpy as np
import pytest
from checks import assert_close, integers, normal
from emitted import both_passes

import litenn as nn
from litenn.backend.programs import Programs
from litenn.backend.traits import traits_of
from litenn.compiler.codegen import lanes

# For drivers without sub-groups. It uses the array `shared` of its caller, and spoils a flip that is too far.
_EMULATED = """#define get_max_sub_group_size() %d
uint emulated_shuffle(uint bits, uint flip, volatile __local uint* lanes) {
    lanes[get_local_id(0)] = bits;
    barrier(CLK_LOCAL_MEM_FENCE);
    bits = flip < get_max_sub_group_size() ? lanes[get_local_id(0) ^ flip] : ~0u;
    barrier(CLK_LOCAL_MEM_FENCE);
    return bits;
}
#define khr_shuffle(bits, flip) emulated_shuffle(bits, flip, (volatile __local uint*)shared)"""


def rows():
    x = nn.tensor(normal(5, 1031))
    return [nn.softmax(x), x[:, :50].sum(1), x.reshape(-1, 5).sum(0), x.argmax(1)]


def packs():
    return [nn.tensor(integers(300, 16), "bfloat16").sum(0).astype("float32")]


def attention():
    return both_passes(nn.attention, normal(19, 9), normal(21, 9, seed=1), normal(21, 5))


def run(job, device, monkeypatch, shuffle):
    monkeypatch.setattr(device, "traits", traits_of(device.handle, "gpu")._replace(shuffle=shuffle))
    with nn.profile() as profile:
        results = [x.numpy() for x in job()]
    return results, any("_shuffle(" in str(each.description.source) for each in profile.kernels)


def emulate_sub_groups(size, monkeypatch):
    def emulated(source):
        helpers = [_EMULATED % size if "uint khr_shuffle(" in each else each for each in source.helpers]
        return source._replace(helpers=tuple(helpers))

    kernels = Programs.kernels
    monkeypatch.setattr(Programs, "kernels", lambda self, wanted: kernels(self, [*map(emulated, wanted)]))
    monkeypatch.setattr(lanes, "_passes_probe", lambda *_: True)


@pytest.mark.parametrize("job", [rows, packs, pytest.param(attention, marks=pytest.mark.slow)])
def test_shuffles_change_no_bit(job, device, monkeypatch):
    expected, shuffles = run(job, device, monkeypatch, "")
    assert not shuffles
    if not (own := traits_of(device.handle, "gpu").shuffle):
        emulate_sub_groups(16, monkeypatch)
    results, shuffles = run(job, device, monkeypatch, own or "khr")
    assert shuffles
    for result, wanted in zip(results, expected, strict=True):
        np.testing.assert_array_equal(result, wanted)


def test_a_shuffle_that_does_not_build_is_left_out(device, monkeypatch):
    foreign = "khr" if traits_of(device.handle, "gpu").shuffle == "amdgcn" else "amdgcn"
    (total,), shuffles = run(lambda: [nn.tensor(normal(3, 99)).sum(1)], device, monkeypatch, foreign)
    assert not shuffles
    assert_close(total, normal(3, 99).sum(1))


@pytest.mark.parametrize(("other", "passes"), [("bits ^ flip", True), ("bits ^ 2 * flip", False)])
def test_the_probe_finds_sub_groups_that_are_not_runs_of_neighbours(other, passes, device, monkeypatch):
    function = f"uint amdgcn_shuffle(uint bits, uint flip) {{ return {other}; }}"
    monkeypatch.setitem(lanes.helpers._functions, "amdgcn_shuffle", function)
    assert lanes._passes_probe.__wrapped__(device, "amdgcn", 32) == passes
