"""The journal, the intent record and the format marker: interrupted, damaged or too new."""

import shutil
import struct
from pathlib import Path

import pytest

from tests.safety.files import save_and_flush, set_aside
from tests.support.mounts import is_mounted, run
from tests.support.writers import noise

SET = ("optimizer", "state", "weights")


def flip_byte(path, offset):
    data = bytearray(path.read_bytes())
    data[offset] ^= 0xFF
    path.write_bytes(data)


def checksum(number):
    """XXH32 of a 32-bit number, which is what guards a record's format version."""
    mask = 0xFFFFFFFF
    state = (374761393 + 4 + number * 3266489917) & mask
    state = (state << 17 | state >> 15) * 668265263 & mask
    state = (state ^ state >> 15) * 2246822519 & mask
    state = (state ^ state >> 13) * 3266489917 & mask
    return state ^ state >> 16


def assert_refused_if_newer(mount, record):
    """Gives the record the next format version, tries to mount, and puts it back."""
    original = record.read_bytes()
    signature, rest = original.split(b"\n", 1)
    version, check = struct.unpack_from("<II", rest)
    assert check == checksum(version), "the header of a record has changed"
    newer = signature + b"\n" + struct.pack("<II", version + 1, checksum(version + 1)) + rest[8:]
    record.write_bytes(newer)
    attempt = run("mount.tierfs", mount.path, "-o", f"ramdir={mount.ramdir}", check=False)
    assert attempt.returncode != 0 and "upgrade" in attempt.stderr
    assert not is_mounted(mount.path)
    assert record.read_bytes() == newer
    record.write_bytes(original)


@pytest.fixture
def journal(mount):
    """Of a killed daemon, which had flushed `model` and then taken a new one and a `state`."""
    save_and_flush(mount, "model", b"flushed")
    (mount.path / "model").write_bytes(noise(50_000, 1))
    (mount.path / "state").write_bytes(b"state")
    (mount.path / "last-folder").mkdir()
    path = Path(mount.status()["ram_path"], "journal")
    mount.kill()
    return path


@pytest.fixture
def intent(on_disk):
    """Of a flush that was stuck at renaming a set into place when the RAM tier was lost."""
    for name in SET:
        (on_disk.path / name).write_bytes(b"old")
    on_disk.mount()
    for name in SET:
        (on_disk.path / name).write_bytes(b"new " + name.encode())
    top = f"{on_disk.disk}/."
    run("chattr", "+a", top)
    assert on_disk.flush(check=False).returncode != 0
    tier = on_disk.status()["ram_path"]
    on_disk.kill()
    shutil.rmtree(tier)
    run("chattr", "-a", top)
    record = on_disk.disk / ".tierfs/intent"
    assert record.exists()
    return record


def test_a_damaged_journal_is_reported_and_readable_saves_are_rescued(mount, journal):
    flip_byte(journal, journal.read_bytes().rindex(b"last-folder"))
    message = mount.mount().stderr
    assert "damaged" in message and ".tierfs/rescued" in message
    assert any("damaged" in error for error in mount.status()["errors"])
    assert (mount.path / "model").read_bytes() == b"flushed"
    assert set_aside(mount, "rescued") == [("model", noise(50_000, 1)), ("state", b"state")]


def test_a_journal_of_noise_is_reported_and_the_disk_is_served(mount, journal):
    journal.write_bytes(noise(journal.stat().st_size, 2))
    assert "damaged" in mount.mount().stderr
    assert (mount.path / "model").read_bytes() == b"flushed"


def test_a_journal_cut_in_its_last_record_is_no_damage(mount, journal):
    journal.write_bytes(journal.read_bytes()[:-3])
    mount.mount()
    assert mount.status()["errors"] == []
    assert (mount.path / "model").read_bytes() == noise(50_000, 1)


def test_a_damaged_format_marker_is_reported_and_costs_no_file(mount):
    (mount.path / "model").write_bytes(b"model")
    mount.unmount()
    flip_byte(mount.path / ".tierfs/format", -1)
    assert "damaged" in mount.mount().stderr
    assert (mount.path / "model").read_bytes() == b"model"


def test_the_next_mount_finishes_an_interrupted_flush(on_disk, intent):
    on_disk.mount()
    assert on_disk.status()["errors"] == []
    for name in SET:
        assert (on_disk.disk / name).read_bytes() == b"new " + name.encode()
    assert not intent.exists()


@pytest.mark.usefixtures("intent")
def test_finishing_an_interrupted_flush_spares_newer_work(on_disk):
    (on_disk.disk / "state").write_bytes(b"newer work")
    assert "state" in on_disk.mount().stderr
    assert (on_disk.path / "state").read_bytes() == b"newer work"
    assert [path.read_bytes() for path in on_disk.path.glob("state.*")] == [b"new state"]


def test_a_damaged_intent_record_is_reported_and_its_files_are_rescued(on_disk, intent):
    flip_byte(intent, -5)
    message = on_disk.mount().stderr
    assert "damaged" in message and ".tierfs/rescued" in message
    assert (on_disk.path / "state").read_bytes() == b"old"
    assert b"new state" in [data for _, data in set_aside(on_disk, "rescued")]


@pytest.mark.parametrize("marker", [False, True], ids=["journal", "format marker"])
def test_a_newer_format_is_refused_and_the_ram_tier_is_untouched(mount, journal, marker):
    assert_refused_if_newer(mount, mount.disk / ".tierfs/format" if marker else journal)
    mount.mount()
    assert (mount.path / "model").read_bytes() == noise(50_000, 1)


def test_a_newer_intent_record_is_refused_and_its_files_are_untouched(on_disk, intent):
    assert_refused_if_newer(on_disk, intent)
    on_disk.mount()
    assert (on_disk.path / "state").read_bytes() == b"new state"
