"""`tierfs wear`, on loop devices, with a script that stands in for smartctl."""

import contextlib
import json
import os
import shutil
import time
from pathlib import Path

import pytest

from tests.safety.devices import LoopDisk, unmount, why_no_loop_disk
from tests.support.mounts import run
from tests.support.writers import MIB, fingerprint, noise, stop

TB = 10**12
YEAR = 365.25 * 86400


def nvme(units, **more):
    log = {"data_units_written": units, "percentage_used": 7}
    return {"nvme_smart_health_information_log": log, **more}


def attribute(number, name, **more):
    table = [{"id": number, "name": name, "raw": {"value": 1000}}]
    return {"logical_block_size": 512, "ata_smart_attributes": {"table": table}, **more}


def statistics(valid):
    entry = {"name": "Logical Sectors Written", "value": 5000, "flags": {"valid": valid}}
    return {"ata_device_statistics": {"pages": [{"number": 1, "table": [entry]}]}}


def message(text, severity="error"):
    return {"smartctl": {"messages": [{"string": text, "severity": severity}]}}


class Smartctl:
    """Runs `tierfs wear` with a fake smartctl first in PATH."""

    def __init__(self, folder):
        folder.mkdir()
        self.script = folder / "smartctl"
        self.answers({})

    def does(self, commands):
        self.script.write_text(f'#!/bin/sh\necho "$@" >"$0.words"\n{commands}\n')
        self.script.chmod(0o755)

    def answers(self, report, exit_status=0):
        self.script.with_suffix(".json").write_text(json.dumps(report))
        self.does(f'cat "$0.json"; exit {exit_status}')

    def words(self):
        return self.script.with_suffix(".words").read_text().split()

    def run(self, *words, **options):
        path = f"{self.script.parent}:{os.environ['PATH']}"
        return run("tierfs", "wear", *words, env={"PATH": path}, **options)

    def wear(self, *words, **options):
        return json.loads(self.run("--json", *words, **options).stdout)

    def disk(self, *words):
        (disk,) = self.wear(*words)["disks"]
        assert disk["role"] == "main"
        return disk

    def drive(self, path):
        (drive,) = self.disk(path)["drives"]
        return drive


@pytest.fixture
def smartctl(tmp_path):
    return Smartctl(tmp_path / "bin")


@pytest.fixture(scope="module")
def disk(tmp_path_factory):
    if reason := why_no_loop_disk("ext4"):
        pytest.skip(reason)
    with LoopDisk(tmp_path_factory.mktemp("wear"), "ext4") as disk:
        yield disk


@pytest.fixture
def folder(disk):
    """On a loop device, and as a mount that counted nothing leaves it."""
    (disk.root / "folder/.tierfs").mkdir(parents=True, exist_ok=True)
    return disk.root / "folder"


@pytest.fixture
def on_disk(disk, make_mount, tmp_path):
    (disk.root / tmp_path.name).mkdir()
    return make_mount(disk.root / tmp_path.name)


def save_four_and_flush_one(mount, seed=0):
    mount.mount()
    for step in range(4):
        (mount.path / "model.bin").write_bytes(noise(MIB, seed + step))
    mount.flush()


def test_totals_add_up_over_mounts_and_are_read_unmounted_without_a_write(workspace, smartctl):
    def totals():
        wear = smartctl.wear(workspace.path / "model.bin")
        assert wear["directory"] == str(workspace.path)
        assert abs(wear["counting_since"] - time.time()) < 600
        return wear["mounted"], wear["written_bytes"], wear["disks"][0]["flushed_bytes"]

    save_four_and_flush_one(workspace)
    stop(workspace)
    before = fingerprint(workspace.path)
    assert totals() == (False, 4 * MIB, MIB)
    assert smartctl.wear(cwd=workspace.path)["directory"] == str(workspace.path)
    assert fingerprint(workspace.path) == before

    save_four_and_flush_one(workspace, seed=4)
    assert totals() == (True, 8 * MIB, 2 * MIB)
    assert "6.0 MiB (75%)" in smartctl.run(workspace.path).stdout


def test_a_directory_that_was_never_mounted_is_refused(tmp_path, smartctl):
    done = smartctl.run(tmp_path, check=False)
    assert done.returncode == 1
    assert "not in a directory that tierfs has mounted" in done.stderr


@pytest.mark.parametrize(
    ("report", "source", "written"),
    [
        (nvme(3000), "nvme", 3000 * 512_000),
        (
            attribute(241, "Host_Writes_GiB", **statistics(True), logical_block_size=4096),
            "sata_statistics",
            5000 * 4096,
        ),
        (attribute(241, "Host_Writes_GiB", **statistics(False)), "sata_attribute", 1000 << 30),
        (attribute(241, "Host_Writes_32MiB"), "sata_attribute", 32_000 * MIB),
        (
            attribute(246, "Total_LBAs_Written", in_smartctl_database=True),
            "sata_attribute",
            512_000,
        ),
    ],
)
def test_counters_are_read_in_their_units_whatever_the_exit_status(
    folder, smartctl, report, source, written
):
    smartctl.answers(report, exit_status=68)
    drive = smartctl.drive(folder)
    assert (drive["source"], drive["written_bytes"]) == (source, written)
    assert drive["why_no_smart"] is None
    assert "--nocheck=standby" in smartctl.words()
    assert smartctl.words()[-1] == drive["device"]


@pytest.mark.parametrize(
    ("report", "why"),
    [
        (attribute(241, "Total_LBAs_Written", in_smartctl_database=False), "is not known"),
        (attribute(241, "Total_Writes_GB"), "is not known"),
        (attribute(246, "SLC_Writes_32MiB"), "is not known"),
        (statistics(True), "no count"),
        (nvme("many", smartctl=3, ata_smart_attributes={"table": [1, []]}), "no count"),
        (nvme(2**63), "impossible"),
        (message("Smartctl open device: /dev/sda failed: Permission denied"), "sudo"),
        (message("Device is in STANDBY mode, exit(2)", "information"), "asleep"),
        (message("/dev/sda: Unknown USB bridge"), "Unknown USB bridge"),
        ("UNRECOGNIZED OPTION: json", "no JSON"),
    ],
)
def test_no_unit_is_guessed_and_the_reason_is_given(folder, smartctl, report, why):
    smartctl.answers(report, exit_status=2)
    drive = smartctl.drive(folder)
    assert drive["source"] == "kernel"
    assert why in drive["why_no_smart"]


def sata(sectors, *attributes, known=True):
    """Each attribute is its number, name and count."""
    report = statistics(True) | {"logical_block_size": 512, "in_smartctl_database": known}
    report["ata_device_statistics"]["pages"][0]["table"][0]["value"] = sectors
    table = [{"id": id, "name": name, "raw": {"value": count}} for id, name, count in attributes]
    return report | {"ata_smart_attributes": {"table": table}}


GIB = 1024 * MIB
SECTORS = 14_000 * GIB // 512


@pytest.mark.parametrize(
    "report",
    [
        sata(SECTORS + 99_999, (241, "Lifetime_Writes_GiB", 14_000)),
        sata(SECTORS, (225, "Host_Writes_32MiB", 447_990), (246, "Total_LBAs_Written", SECTORS)),
        sata(SECTORS, (241, "Total_LBAs_Written", 14_000), known=False),
        sata(SECTORS, (233, "Flash_Writes_GiB", 50_000), (246, "SLC_Writes_32MiB", 9)),
        sata(SECTORS, (241, "Host_Writes_GiB", SECTORS)),
    ],
)
def test_counters_that_agree_or_say_nothing_raise_no_doubt(folder, smartctl, report):
    smartctl.answers(report)
    drive = smartctl.drive(folder)
    assert (drive["source"], drive["disagreement"]) == ("sata_statistics", None)
    assert "disagree" not in smartctl.run(folder).stdout


@pytest.mark.parametrize(
    ("report", "source", "fault"),
    [
        (sata(SECTORS % 2**32, (241, "Lifetime_Writes_GiB", 14_000)), "sata_attribute", "32 bits"),
        (sata(SECTORS, (241, "Total_LBAs_Written", SECTORS % 2**32)), "sata_statistics", "32 bits"),
        (sata(448_000, (225, "Host_Writes_32MiB", 448_000)), "sata_attribute", "of 32 MiB"),
        (sata(SECTORS, (241, "Total_LBAs_Written", 14_000)), "sata_statistics", "of 1.0 GiB"),
    ],
)
def test_a_counter_that_wrapped_or_has_another_unit_is_named_and_passed_over(
    folder, smartctl, report, source, fault
):
    smartctl.answers(report)
    disk = smartctl.disk("--tbw", "100T", folder)
    (drive,) = disk["drives"]
    assert (drive["source"], drive["written_bytes"]) == (source, 14_000 * GIB)
    assert len({counter["bytes"] for counter in drive["counters"]}) == 2
    assert drive["disagreement"]["explained"] and disk["endurance"]["past_writes_known"]
    assert disk["endurance"]["remaining_bytes"] == 100 * TB - 14_000 * GIB
    text = smartctl.run(folder).stdout
    assert "Counters disagree" in text and "Logical Sectors Written gives" in text
    assert fault in text and fault in drive["disagreement"]["text"]


@pytest.mark.parametrize(
    "report",
    [
        sata(SECTORS // 2, (241, "Host_Writes_GiB", 14_000)),
        sata(SECTORS, (241, "Host_Writes_GiB", 9_000)),
        sata(SECTORS % 2**32, (241, "Total_LBAs_Written", SECTORS), known=False),
    ],
)
def test_the_years_go_by_the_highest_counter_when_none_is_shown_wrong(folder, smartctl, report):
    smartctl.answers(report)
    disk = smartctl.disk("--tbw", "100T", folder)
    assert not disk["drives"][0]["disagreement"]["explained"]
    assert not disk["endurance"]["past_writes_known"]
    assert disk["endurance"]["remaining_bytes"] == 100 * TB - 14_000 * GIB
    assert "Counters disagree" in smartctl.run(folder).stdout


def test_a_lone_counter_is_doubted_when_the_kernel_has_counted_more(on_disk, smartctl):
    save_four_and_flush_one(on_disk)
    smartctl.answers(sata(100))
    assert "the kernel" in smartctl.drive(on_disk.path)["disagreement"]["text"]


def test_a_smartctl_that_hangs_is_given_up_on(folder, smartctl):
    smartctl.does("exec sleep 600")
    assert "did not answer" in smartctl.drive(folder)["why_no_smart"]


def test_a_missing_smartctl_is_named(folder):
    if shutil.which("smartctl", path="/usr/sbin:/usr/local/sbin"):
        pytest.skip("smartctl is installed")
    assert "install smartmontools" in run("tierfs", "wear", folder, env={"PATH": "/none"}).stdout


def test_a_model_name_cannot_forge_or_break_the_output(folder, smartctl):
    smartctl.answers(nvme(1, model_name="evil {} \x1b[2J\nforged"))
    (line,) = [line for line in smartctl.run(folder).stdout.split("\n") if "evil" in line]
    assert "forged" in line
    assert line.isprintable()


def test_the_kernels_count_stands_in_for_smart_and_bounds_the_years(disk, on_disk, smartctl):
    save_four_and_flush_one(on_disk)
    before = disk.written_bytes()
    report = smartctl.disk("--tbw", "1T", on_disk.path)
    assert MIB < before <= report["drives"][0]["written_bytes"] <= disk.written_bytes()
    assert not report["endurance"]["past_writes_known"]
    text = smartctl.run("--tbw", "1T", on_disk.path).stdout
    assert "since the boot" in text
    assert "at most" in text


def test_years_left_are_what_remains_of_the_rating_at_each_rate(on_disk, smartctl):
    save_four_and_flush_one(on_disk)
    smartctl.answers(nvme(100 * TB // 512_000))
    wear = smartctl.wear("--tbw", "600T", on_disk.path)
    endurance = wear["disks"][0]["endurance"]
    assert (endurance["remaining_bytes"], endurance["past_writes_known"]) == (500 * TB, True)
    years = 500 * TB / (MIB / wear["mounted_seconds"]) / YEAR
    assert endurance["years_with_tierfs"] == pytest.approx(years)
    assert endurance["years_without_tierfs"] == pytest.approx(years / 4)
    assert "past its rating" in smartctl.run("--tbw", "99T", on_disk.path).stdout


def test_a_rating_is_decimal_unless_it_says_otherwise_and_needs_its_unit(folder, smartctl):
    for typed, rating in {"600 TBW": 600 * TB, "1.2pb": 1200 * TB, "2TiB": 2 << 40}.items():
        endurance = smartctl.disk("--tbw", typed, folder)["endurance"]
        assert (endurance["tbw_bytes"], endurance["years_with_tierfs"]) == (rating, None)
    for typed in ("600", "0T", "-1T", "nanT", "50%", "99999P", "T"):
        done = smartctl.run(f"--tbw={typed}", folder, check=False)
        assert (done.returncode, "like 600T" in done.stderr) == (2, True)


def test_a_filesystem_without_a_drive_says_so(ramdir, smartctl):
    (ramdir / ".tierfs").mkdir()
    disk = smartctl.disk(ramdir)
    assert disk["drives"] == []
    assert "tmpfs" in disk["why_no_drives"]


def test_a_partition_leads_to_its_whole_drive(tmp_path, smartctl):
    if reason := why_no_loop_disk("ext4"):
        pytest.skip(reason)
    image, root = tmp_path / "drive.img", tmp_path / "root"
    root.mkdir()
    image.touch()
    os.truncate(image, 16 * MIB)
    with contextlib.ExitStack() as cleanup:
        loop = run("losetup", "--find", "--show", "--partscan", image).stdout.strip()
        cleanup.callback(run, "losetup", "--detach", loop)
        run("addpart", loop, 1, 2048, 16384)
        if not Path(f"{loop}p1").exists():
            pytest.skip("new devices do not appear in /dev")
        run("mkfs.ext4", "-q", f"{loop}p1")
        run("mount", f"{loop}p1", root)
        cleanup.callback(unmount, root)
        (root / ".tierfs").mkdir()
        assert smartctl.drive(root)["device"] == loop
