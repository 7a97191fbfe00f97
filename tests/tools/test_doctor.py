"""`litenn doctor`: its checks, its report, and the fast paths that it turns off."""

import getpass
import math
import os
import re
import signal
import subprocess
import sys
import threading
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from checks import child_environment
from emitted import dry_run
from emulated_units import traits_for

import litenn as nn
from litenn.backend import discovery, driver, fast_paths
from litenn.backend.device import Device
from litenn.backend.fast_paths import FAST_PATHS
from litenn.backend.traits import traits_of
from litenn.compiler.codegen import lanes, memo, templates
from litenn.ops.elementwise.formula import Elementwise
from litenn.ops.matrix.pipelined import PipelinedProduct
from litenn.ops.matrix_units import probe, units
from litenn.tools import checks, doctor, trials
from litenn.tools.commands import main
from litenn.tools.transcript import Transcript

PACKAGE = Path(nn.__file__).parent
HOPPER = {
    "compute_capability": 90,
    "matrix_instructions": ("wgmma", "mma"),
    "compute_units": 132,
    "groups_cooperate": True,
    "merges": True,
    "shuffle": "ptx",
}


@pytest.fixture
def record(device, tmp_path, monkeypatch):
    monkeypatch.setenv("LITENN_CACHE", str(tmp_path))
    return fast_paths.record_of(device.handle, device.traits)


@pytest.fixture
def examine(record, device, monkeypatch):
    """Gives the lines for some checks. Functions stand in for the child processes, which start slowly."""

    def in_this_process(work, patience):
        with mock.patch.dict(os.environ), mock.patch.object(device, "traits", device.traits):
            yield from work()

    def lines(*own):
        examination = doctor._Examination(device, str(record.parents[1]), 60)
        probes = [each if isinstance(each, doctor.Probe) else doctor.checking(each) for each in own]
        return dict(examination.lines(probes, record))

    monkeypatch.setattr(doctor, "isolated", in_this_process)
    return lines


def right_kernel():
    yield nn.tensor([1.0, 2.0]) + 1, np.array([2, 3])


def wrong_kernel():
    """A real check, on a Snake that is off by a thousandth."""
    with mock.patch("litenn.ops.fused.snake._VALUE", Elementwise("snake", "1.001f * snake_value({0}, {1})")):
        yield from checks.elementwise_maths()


def not_a_number():
    yield from right_kernel()
    yield nn.tensor([np.nan]), np.array([1])


def crash():
    os.kill(os.getpid(), signal.SIGTERM)


def hang():
    threading.Event().wait()


def wrong_while(is_on):
    def check():
        yield np.array([1 + is_on(nn.devices.get_current().traits)]), np.array([1])

    return check


def crash_in_tiles():
    if nn.devices.get_current().traits.tiles_attention:
        crash()
    yield from right_kernel()


def hang_in_tiles():
    if nn.devices.get_current().traits.tiles_attention:
        raise doctor.ChildTimedOut("no answer")
    yield from right_kernel()


def test_doctor_reports_wrong_results_and_goes_on(examine):
    assert examine(wrong_kernel, not_a_number, right_kernel) == {
        "wrong kernel": doctor.Finding("wrong results, with a relative error of 0.001", is_fault=True),
        "not a number": doctor.Finding("wrong results, with a relative error of nan", is_fault=True),
        "right kernel": doctor.Finding("ok"),
        "fast paths": doctor.Finding("none is turned off"),
    }


def test_a_check_finds_one_wrong_element_of_a_gradient():
    off = np.ones((5, 37), np.float32)
    off[3, 11] = 1.5
    for scale, is_fault in ((1.0, False), (off, True)):
        same = nn.custom_gradient(lambda x: x + 0, lambda grad, *_, scale=scale: grad * scale)
        finding = doctor._compare(lambda same=same: checks._both_passes(same, np.copy, np.ones((5, 37))))
        assert finding.is_fault == is_fault


@pytest.mark.parametrize(
    ("is_on", "blamed"),
    [
        (lambda x: x.tiles_products, ["tiled matrix products"]),
        (lambda x: x.tiles_products or x.tiles_attention, ["tiled matrix products", "tiled attention"]),
        (lambda x: x.tiles_products and x.compute_capability, ["tensor cores"]),
        (lambda x: x.tiles_products and bool(x.matrix_instructions), ["matrix units"]),
        (lambda x: x.walks_sequences and x.compute_capability and x.forms_teams, ["LSTM teams"]),
        (lambda x: x.merges, ["merged launches"]),
        (lambda x: x.tiles_attention and bool(x.shuffle), ["sub-groups"]),
    ],
)
def test_only_the_path_at_fault_is_turned_off(is_on, blamed, examine, device, monkeypatch):
    monkeypatch.setattr(device, "traits", device.traits._replace(**HOPPER))
    lines = examine(wrong_while(is_on))
    assert lines["check"].text.endswith(f"It passes without {' and '.join(blamed)}.")
    assert lines["fast paths"].text == f"turned off for this device and driver: {', '.join(sorted(blamed))}"
    assert Device(device.handle).turned_off == blamed


def test_a_fault_that_does_not_come_again_turns_nothing_off(examine):
    results = iter([True])
    lines = examine(wrong_while(lambda _: next(results, False)))
    assert lines["check"].is_fault and lines["check"].text.endswith("It passes when tried again.")
    assert lines["fast paths"].text == "none is turned off"


def test_later_checks_go_on_without_a_path_that_hangs(examine):
    lines = examine(hang_in_tiles, wrong_while(lambda traits: traits.tiles_attention))
    assert lines["hang in tiles"].text == "no answer\nIt passes without tiled attention."
    assert lines["check"].text == "ok"


def test_paths_come_back_on_only_after_a_sound_run(examine, record):
    fast_paths.turn_off(record, ["sub-groups"])
    assert examine(not_a_number)["fast paths"].text.endswith("sub-groups")
    assert examine(right_kernel)["fast paths"].text == "none is turned off"
    assert fast_paths.turned_off(record) == []


def test_doctor_says_when_it_cannot_record(examine, record):
    record.parent.write_text("a file in the folder's place")
    last = examine(hang_in_tiles)["fast paths"]
    assert last.is_fault and "could not record that tiled attention should be off" in last.text


def test_a_record_serves_one_driver_and_one_kind_of_kernels(record, device, monkeypatch):
    fast_paths.turn_off(record, ["depthwise kernels", "a path of a later release"])
    assert not Device(device.handle).traits.has_depthwise
    with monkeypatch.context() as patch:
        patch.setenv("LITENN_KERNELS", "gpu" if device.traits.is_cpu else "cpu")
        assert Device(device.handle).traits.has_depthwise
    monkeypatch.setattr(driver, "identity", lambda device: "a later driver")
    assert Device(device.handle).traits.has_depthwise


@pytest.mark.parametrize("content", [b"", b"[", b"7", b"\xff\xfe\xfd", b"[[]]"])
def test_a_damaged_record_is_no_error(content, record, device):
    record.parent.mkdir()
    record.write_bytes(content)
    assert Device(device.handle).turned_off == []


@pytest.mark.slow
def test_doctor_reports_a_crash_and_goes_on(record, capsys):
    assert not doctor.doctor([*map(doctor.checking, (crash, right_kernel))], Transcript())
    report, count = capsys.readouterr().out, len(nn.devices.get_all())
    assert report.count("crash         FAULT: the process crashed") == count
    assert report.count("right kernel  ok") == count
    assert f"Found {count} fault" in report


@pytest.mark.slow
def test_each_run_tries_the_paths_afresh(record, device, tmp_path, capsys, monkeypatch):
    fast_paths.turn_off(record, ["tiled attention", "sub-groups"])
    examination = doctor._Examination(nn.devices.get_all().index(device), str(tmp_path / "own"), 180)
    lines = dict(examination.lines([doctor.checking(crash_in_tiles)], record))
    assert lines["crash in tiles"].text.endswith("It passes without tiled attention.")
    monkeypatch.setattr(discovery, "_devices", [Device(device.handle)])
    assert main(["devices"]) == 0
    assert capsys.readouterr().out.endswith("  Turned off by `litenn doctor`: tiled attention\n")


def test_doctor_gives_up_on_a_device_that_hangs(record, tmp_path):
    probes = [doctor.checking(hang), doctor.checking(right_kernel)]
    lines = dict(doctor._Examination(0, str(tmp_path), patience=0.5).lines(probes, record))
    assert list(lines) == ["hang", "fast paths"]
    assert lines["hang"].text == "no answer within 0.5 s\nThe rest is left out."


def test_doctor_gives_up_on_a_device_that_cannot_be_opened(examine, device, monkeypatch):
    monkeypatch.delitem(vars(device), "runtime", raising=False)
    monkeypatch.setattr("litenn.backend.device.Runtime", mock.Mock(side_effect=nn.DeviceError("it is busy")))
    lines = examine(right_kernel, wrong_kernel)
    assert list(lines) == ["right kernel", "fast paths"]
    assert lines["right kernel"].text == "it is busy\nThe rest is left out."


def texts_of(own, style, **traits):
    with dry_run(style, **traits) as sources:
        for check in own:
            list(check())
    return {source.text for source in sources}


@pytest.mark.parametrize(
    ("name", "check"),
    [
        ("chains", checks.chains),
        ("chains", checks.scan),
        ("tiled matrix products", checks.convolution),
        ("tiled attention", checks.attention),
        ("depthwise kernels", checks.depthwise_convolution),
        ("LSTM and GRU kernels", checks.lstm_and_gru),
        ("tensor cores", checks.matmul_in_16_bits),
        ("matrix units", checks.matmul_in_tf32_and_bf16),
        ("matrix units", checks.chains),
        ("matrix units", checks.matmul_in_16_bits),
        ("matrix units", checks.convolution_in_16_bits),
        ("matrix units", checks.attention_in_16_bits),
        ("LSTM teams", checks.lstm_and_gru),
        ("merged launches", checks.merged_launches),
        ("sub-groups", checks.softmax_and_norms),
    ],
)
def test_a_path_has_kernels_that_a_check_runs_only_while_it_is_on(name, check):
    assert texts_of([check], "gpu", **HOPPER) - texts_of([check], "gpu", **HOPPER | FAST_PATHS[name])


def test_the_checks_use_every_template(monkeypatch):
    used, load = set(), templates._environment.get_template

    def noting(name, *others):
        used.add(PACKAGE / name)
        return load(name, *others)

    monkeypatch.setattr(templates._environment, "get_template", noting)
    monkeypatch.setattr(memo, "_drafts", type(memo._drafts)())  # or earlier tests' kernels are not rendered
    units._multiplier.cache_clear()
    units._define_hopper_helpers.cache_clear()
    for style, traits in (("cpu", {"merges": True}), ("gpu", {}), ("gpu", HOPPER)):
        texts_of(checks.ALL, style, **traits)
    every = {path for path in PACKAGE.rglob("*.cl") if re.search("{{ |{% ", path.read_text("utf-8"))}
    # Probes have lines of their own in the report.
    assert {path.stem for path in every - used} <= {"probe", "shuffle_probe"}


@pytest.mark.slow
@pytest.mark.parametrize("check", checks.ALL)
@pytest.mark.sweep(4)
def test_the_checks_pass_with_all_paths_off(check, each_style, device, monkeypatch):
    monkeypatch.setattr(device, "traits", fast_paths.without(device.traits, FAST_PATHS))
    assert doctor._compare(check) == doctor.Finding("ok")


@pytest.fixture
def card(device, monkeypatch):
    """A function that gives the device a row. The instructions named in `failing` fail their probe."""

    def pretend(row, failing=()):
        traits = traits_of(device.handle, "gpu")._replace(**traits_for(row), group_size=256)
        monkeypatch.setattr(device, "traits", traits)
        for module in (doctor, probe):
            monkeypatch.setattr(module, "works", lambda _, units: units.instruction.name not in failing)

    return pretend


@pytest.mark.parametrize(
    ("row", "failing", "finding"),
    [
        ("wgmma", [], "in use: wgmma on bf16, wgmma on f16, wgmma on tf32"),
        (
            "wgmma",
            ["wgmma"],
            "wgmma on bf16 fails; wgmma on f16 fails; wgmma on tf32 fails; "
            "in use: mma on bf16, mma on f16, mma on tf32",
        ),
        ("wmma_rdna3", [], "in use: wmma_rdna3 on bf16, wmma_rdna3 on f16"),
        ("xmx16", [], "in use: xmx16 on bf16, xmx16 on f16"),
        ("xmx8", ["xmx8"], "xmx8 on bf16 fails; xmx8 on f16 fails; not in use"),
    ],
)
def test_doctor_says_which_matrix_units_are_in_use(card, row, failing, finding):
    card(row, failing)
    assert doctor._matrix_units() == doctor.Finding(finding, is_fault=bool(failing))


@pytest.mark.parametrize("row", ["wgmma", "wmma_rdna4", "xmx8"])
@pytest.mark.parametrize(
    ("seconds", "finding", "is_off"),
    [(0.001, "2,147 GFLOP/s", False), (0.004, "537 GFLOP/s", True), (math.inf, "wrong results", True)],
    ids=["faster", "slower", "wrong"],
)
def test_matrix_units_stay_on_only_if_right_and_faster(
    row, seconds, finding, is_off, card, examine, record, monkeypatch
):
    trial = mock.Mock(
        seconds=lambda choice: seconds if isinstance(choice.product, PipelinedProduct) else 0.002
    )
    monkeypatch.setattr(trials, "Trial", lambda *_: trial)
    card(row)
    lines = examine(*(each for each in doctor.measurements() if each.name.startswith("matrix units")))
    rates = f"{finding} by {row} on bf16, against 1,074 GFLOP/s by the plain kernel"
    cure = "\nIt passes without matrix units." * is_off
    assert lines["matrix units' rate"] == doctor.Finding(rates + cure, is_fault=is_off)
    assert (lines["matrix units"].text == "not in use") == is_off
    assert fast_paths.turned_off(record) == ["matrix units"] * is_off


@pytest.mark.parametrize(
    ("shuffle", "passes", "text"),
    [
        ("", True, "not in use"),
        ("khr", True, "in use, with khr shuffles"),
        ("khr", False, "not in use, as khr shuffles fail"),
    ],
)
def test_doctor_says_whether_sub_groups_are_in_use(shuffle, passes, text, device, monkeypatch):
    monkeypatch.setattr(device, "traits", device.traits._replace(shuffle=shuffle))
    monkeypatch.setattr(lanes, "_passes_probe", lambda *_: passes)
    assert doctor._sub_groups() == doctor.Finding(text)


def test_the_report_goes_to_a_file_without_the_users_name(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(Path, "home", lambda: Path("/home/ada"))
    monkeypatch.setattr(getpass, "getuser", lambda: "ada")
    monkeypatch.setenv("POCL_FOLDERS", "/home/ada/a:/scratch/ada:/home/adam/ada.cl")
    monkeypatch.setattr(doctor, "isolated", lambda *_: [])
    monkeypatch.chdir(tmp_path)
    for name, arguments in (("litenn-doctor.txt", []), ("other.txt", ["--output", "other.txt"])):
        Path(name).write_text("an earlier report")
        assert main(["doctor", *arguments]) == 0
        report = Path(name).read_text("utf-8")
        assert "POCL_FOLDERS=~/a:/scratch/USER:/home/adam/ada.cl\n" in report
        assert capsys.readouterr().out == f"{report}This report is in {name}, to attach to a bug.\n"


def test_only_a_file_that_was_asked_for_must_be_written(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(doctor, "isolated", lambda *_: [])
    monkeypatch.chdir(tmp_path)
    Path("litenn-doctor.txt").mkdir()
    assert main(["doctor"]) == 0
    assert "All is well.\ncannot write the report" in capsys.readouterr().out
    assert main(["doctor", "--output", "missing/report.txt"]) == 1
    assert capsys.readouterr().err.startswith("error: cannot write the report to missing")


@pytest.mark.slow
@pytest.mark.long
def test_doctor_passes_the_real_devices(tmp_path):
    command, variables = (
        [sys.executable, "-m", "litenn", "doctor"],
        child_environment(LITENN_CACHE=str(tmp_path)),
    )
    done = subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, encoding="utf-8")
    assert done.returncode == 0, done.stdout
    assert done.stdout.count("  ok\n") == len(checks.ALL) * len(nn.devices.get_all())
    assert all(word in done.stdout for word in ("GB/s", "GFLOP/s", "launch cost", "All is well."))
    assert [path.name for path in tmp_path.iterdir()] == ["litenn-doctor.txt"]
