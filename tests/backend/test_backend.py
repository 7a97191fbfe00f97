import os
import subprocess
import sys

import numpy as np
import pytest
from checks import assert_close

import litenn as nn
from litenn.backend import discovery
from litenn.backend.opencl import cl
from litenn.backend.programs import Programs
from litenn.backend.source import Source

SOURCE = Source("nothing", "__kernel void nothing(__global int* out) { *out = 1; }")


def run_python(code, **environment):
    return subprocess.run(
        [sys.executable, "-c", code],
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=120,
    )


def test_importing_touches_no_device():
    assert run_python("import pyopencl; del pyopencl.get_platforms; import litenn").returncode == 0


def test_no_driver_says_what_to_install(monkeypatch):
    monkeypatch.setattr(cl, "get_platforms", list)
    monkeypatch.setattr(discovery, "_devices", [])
    monkeypatch.setattr(discovery, "_current", None)
    with pytest.raises(nn.DeviceError, match="no OpenCL device"):
        nn.zeros(1)


def test_choosing_a_device(device):
    index = nn.devices.get_all().index(device)
    for choice in (index, device, device.name.upper()):
        nn.devices.set_current(choice)
        assert nn.zeros(1).device.name == device.name
    nn.devices.set_current(device)
    failed = run_python("import litenn; litenn.zeros(1)", LITENN_DEVICE="abacus")
    assert "no device matches 'abacus'. The devices are 0: " in failed.stderr


def test_values_and_gradients_move_between_devices(device):
    x = nn.tensor([1.0, 2.0], requires_grad=True)
    for other in nn.devices.get_all():
        moved = x.to(other)
        assert moved.device is other
        assert_close(nn.grad((moved * moved).sum(), [x])[0], [2.0, 4])


def test_memory_is_counted_and_reused():
    x = nn.tensor(np.zeros(1 << 18, np.float32))
    held = nn.memory_stats()
    del x
    assert nn.memory_stats().in_use <= held.in_use - (1 << 20)
    nn.tensor(np.zeros(1 << 18, np.float32))
    assert nn.memory_stats().reserved == held.reserved


def test_work_goes_on_after_running_out_of_memory(device, monkeypatch):
    monkeypatch.setattr(device.runtime.pool, "largest_block", 1 << 20)
    with pytest.raises(MemoryError, match="smaller batch"):
        nn.ones(12_345_678)
    assert nn.ones(3).sum().item() == 3


def test_the_disk_cache_is_used_unless_it_is_damaged_or_unwritable(device, tmp_path, monkeypatch):
    def builds(folder):
        monkeypatch.setenv("LITENN_CACHE", str(folder))
        programs = Programs(device.runtime.context)
        assert programs.kernels([SOURCE])[0].num_args == 1
        return programs.builds

    assert [builds(tmp_path), builds(tmp_path)] == [1, 0]
    (entry,) = (tmp_path / "binaries").iterdir()
    entry.write_bytes(entry.read_bytes()[:-5])
    assert [builds(tmp_path), builds(tmp_path), builds(entry)] == [1, 0, 1]


def test_a_build_error_quotes_the_line(device):
    with pytest.raises(nn.KernelError, match=r"line \d+: int x = oops;"):
        device.runtime.programs.kernels([Source("bad", "__kernel void bad() {\n  int x = oops;\n}")])


def test_a_forked_child_is_told_to_spawn():
    code = "import os, litenn as nn\nx = nn.ones(1)\nif os.fork():\n    os.wait()\nelse:\n    x.numpy()"
    assert "'spawn'" in run_python(code).stderr


def test_macros_index_as_numpy_does(device):
    m, runtime = nn.macros, device.runtime
    text = f"""
        {m.define_axes_accessor("I", (2, 3), "HW")}
        {m.define_axes_sizes("O", (3, 2))}
        __kernel void places(__global int2* out) {{
            size_t gid = get_global_id(0);
            {m.axes_idxs_from_var("o", 2, "gid")}
            out[gid] = (int2)(I_idx({m.axes_order_enum("o", (1, 0))}), I_idx_mod(o1 + 3, o0 - IW - 1));
        }}"""
    (kernel,) = runtime.programs.kernels([Source("places", text)])
    buffer, found = runtime.allocate(48), np.empty((3, 2, 2), np.int32)
    kernel(runtime.queue, (6,), None, buffer.block.memory)
    runtime.download(buffer, found)
    places = np.arange(6).reshape(2, 3)
    assert_close(found, np.stack([places.T, np.roll(places, (1, 1), (0, 1)).T], -1))
    assert m.axes_seq_enum("o", 3, zero_axes=(2,), new_axis=("k", 1)) == "o0,k,o1,0"
