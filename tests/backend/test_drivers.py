"""Where other vendors' drivers and systems differ. Stand-ins behave as their users have reported."""

import io
import os
import subprocess
import sys
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
from checks import child_environment, normal

import litenn as nn
from litenn.backend import discovery, events, llvmpipe
from litenn.backend.device import Device
from litenn.backend.opencl import cl
from litenn.distributed import team
from litenn.io import atomic


class Listed:
    """The real device, under other names."""

    def __init__(self, real, platform, name, vendor_id, kind=cl.device_type.GPU, **others):
        self.real, self.name, self.vendor_id, self.type = real, name, vendor_id, kind
        self.platform = SimpleNamespace(name=platform, vendor=platform, version="")
        vars(self).update({"host_unified_memory": False, "extensions": ""} | others)

    def __getattr__(self, name):
        return getattr(self.real, name)


@pytest.fixture
def install(monkeypatch, device):
    def install(*descriptions, **others):
        monkeypatch.setattr(discovery, "_devices", [])
        monkeypatch.setattr(
            discovery, "_search", lambda: [Listed(device.handle, *x, **others) for x in descriptions]
        )

    return install


def test_a_gpu_that_is_listed_twice_comes_last_and_gets_no_rank(install):
    install(
        ("OpenCLOn12", "GeForce over Direct3D", 0x10DE),
        ("OpenCLOn12", "Microsoft Basic Render Driver", 0x1414),
        ("Intel(R) OpenCL", "Core i7", 0x8086, cl.device_type.CPU),
        ("NVIDIA CUDA", "GeForce", 0x10DE),
        ("OpenCLOn12", "Iris Xe, which has no other driver", 0x8086),
    )
    distinct = ["GeForce", "Iris Xe, which has no other driver", "Core i7"]
    assert [each.name for each in discovery.get_distinct()] == distinct
    assert [each.name for each in nn.devices.get_all()][:4] == [*distinct, "GeForce over Direct3D"]


def test_hardware_that_two_runtimes_list_gets_ranks_once(install):
    cpu = cl.device_type.CPU
    install(
        ("NVIDIA CUDA", "GeForce", 0x10DE),
        ("NVIDIA CUDA", "GeForce", 0x10DE),
        ("Another runtime", "GeForce", 0x10DE),
        ("Another runtime", "pthread-Core i7", 0x10006, cpu),
        ("Intel(R) OpenCL", "Core i7", 0x8086, cpu),
    )
    listed = nn.devices.get_all()
    assert discovery.get_distinct() == [listed[0], listed[1], listed[3]]


def test_llvmpipe_comes_last_and_gets_the_kernels_for_gpus(install, monkeypatch):
    monkeypatch.delenv("LITENN_KERNELS", raising=False)
    cpu = cl.device_type.CPU
    install(
        ("rusticl", "llvmpipe (LLVM 19.1.7, 256 bits)", 0x10005, cpu), ("Intel(R) OpenCL", "i7", 0x8086, cpu)
    )
    assert [(each.name[:8], each.traits.is_cpu) for each in nn.devices.get_all()] == [
        ("i7", True),
        ("llvmpipe", False),
    ]


def test_an_llvmpipe_that_cuts_loops_off_is_refused(device, monkeypatch):
    monkeypatch.setattr(llvmpipe, "is_llvmpipe", lambda device: True)
    assert Device(device.handle).runtime
    monkeypatch.setattr(llvmpipe, "_COUNT", llvmpipe._COUNT.replace("; step++", " && step < 65535; step++"))
    with pytest.raises(nn.DeviceError, match="cuts loops off after 65,535 steps"):
        _ = Device(device.handle).runtime


def test_intels_cpu_runtime_gets_no_sub_groups(install, monkeypatch):
    monkeypatch.setenv("LITENN_KERNELS", "gpu")
    install(
        ("Intel(R) OpenCL Graphics", "Arc", 0x8086),
        ("Intel(R) OpenCL", "i7", 0x8086, cl.device_type.CPU),
        extensions="cl_khr_subgroup_shuffle",
    )
    assert [each.traits.shuffle for each in nn.devices.get_all()] == ["khr", ""]


def test_an_amd_card_is_found_by_either_name(install):
    amd = {"extensions": "cl_amd_device_attribute_query", "board_name_amd": "AMD Radeon RX 7900 XTX"}
    install(("AMD Accelerated Parallel Processing", "gfx1100", 0x1002), **amd)
    assert discovery.find("radeon") is discovery.find("gfx1100")
    assert discovery.find(0).name == "AMD Radeon RX 7900 XTX (gfx1100)"


@pytest.mark.parametrize(("name", "expected"), [("Apple M1", 1000), ("AMD Radeon Pro 5500M", 24)])
def test_apple_silicon_counts_ticks(name, expected):
    event = mock.Mock(profile=SimpleNamespace(start=3 << 58, end=(3 << 58) + 24))
    start, end = events.nanoseconds(event, Listed(None, "Apple", name, 0))
    assert end - start == expected


def test_work_is_sent_off_before_the_host_waits():
    x, double = nn.tensor(normal(5)), nn.jit(lambda x: x + x)
    for run in (lambda: x + x, lambda: double(x)):
        run()
        with mock.patch.object(cl.CommandQueue, "flush") as flush:
            run()
        flush.assert_called_once()


def test_a_file_that_a_scanner_holds_is_not_lost(tmp_path, monkeypatch):
    path, replace, locked = tmp_path / "model.safetensors", atomic.Path.replace, [True, True]

    def replace_unless_locked(draft, target):
        if locked and locked.pop():
            raise PermissionError(13, "Access is denied")
        replace(draft, target)

    monkeypatch.setattr(atomic.Path, "replace", replace_unless_locked)
    monkeypatch.setattr(atomic.time, "sleep", lambda seconds: None)
    nn.save(path, {"x": 1.0})
    assert os.listdir(tmp_path) == [path.name]
    locked += [True] * 100
    with pytest.raises(PermissionError, match="is kept in") as caught:
        nn.save(path, {"x": 2.0})
    assert nn.load(path)["x"] == 1 and nn.load(caught.value.strerror.split("kept in ")[1])["x"] == 2


@pytest.mark.parametrize("encoding", ["ascii", "cp932", "cp1252"])
def test_profiles_print_to_a_pipe_in_any_code_page(encoding, monkeypatch):
    pipe = io.TextIOWrapper(io.BytesIO(), encoding)
    monkeypatch.setattr(sys, "stdout", pipe)
    monkeypatch.setattr(events, "nanoseconds", lambda event, device: (0, 5000))
    with nn.profile() as p:
        nn.layer_norm(nn.matmul(normal(37, 53), normal(53, 41)))
    print(p, *(kernel.source for kernel in p.kernels), flush=True)
    printed = pipe.buffer.getvalue().decode(encoding)
    assert ("5.00 µs" if encoding == "cp1252" else "5.00 us") in printed and "sqrt" in printed


def test_commands_print_to_a_pipe_in_any_code_page():
    code = "from litenn.tools.commands import *; inventory.list_devices = lambda: print('2 × 3 µs'); main()"
    environment = child_environment(PYTHONIOENCODING="ascii")
    done = subprocess.run([sys.executable, "-c", code, "devices"], env=environment, capture_output=True)
    assert done.stdout.strip() == b"2 x 3 us"


def test_no_message_has_more_bytes_than_an_int_can_count():
    ranks, lengths = team.Team(), []
    ranks._mpi = mock.Mock()
    ranks._ranks = mock.Mock(
        Bcast=lambda message: lengths.append(message[0].nbytes),
        Allreduce=lambda _, x: lengths.append(x.nbytes),
    )
    untouched = np.empty((3, (1 << 28) + 1), np.float32)  # so it takes no memory
    ranks.copy_from_first(untouched)
    ranks.add_up(untouched)
    assert max(lengths) < 2**31 and sum(lengths) == 2 * untouched.nbytes
