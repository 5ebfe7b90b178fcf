"""A file goes by the rule of the name that it has now."""

import contextlib
import itertools
import os
import shutil
import sqlite3

import pytest

from tests.support.mounts import run, wait_until
from tests.support.tiers import (
    RULES,
    assert_same,
    files,
    random_rounds,
    without_folder_times,
)
from tests.support.writers import MIB, noise

A, B, C = (noise(20_000, seed) for seed in range(3))
TIERS = ["auto", "cold", "disk", "ram"]


@pytest.fixture
def ruled(tiers):
    for tier in TIERS:
        (tiers.path / tier).mkdir()
    tiers.start(rules=RULES, cold=True)
    return tiers


def rule(match, **keys):
    return f'[[rule]]\nmatch = "{match}"\n' + "".join(f"{k} = {v!r}\n" for k, v in keys.items())


@pytest.mark.parametrize("flushed", [False, True])
@pytest.mark.parametrize("inside", ["", "/deep/file"])
def test_a_renamed_file_or_folder_takes_the_tier_of_its_new_name(ruled, flushed, inside):
    moves = [
        (f"{old}/to-{new}", f"{new}/from-{old}") for old, new in itertools.permutations(TIERS, 2)
    ]
    for old, _ in moves:
        ruled.save(old + inside, old.encode())
    if flushed:
        ruled.mount.flush()
    for old, new in moves:
        (ruled.path / old).rename(ruled.path / new)
    expected = {new + inside: old.encode() for old, new in moves}
    assert files(ruled.path) == expected
    ruled.stop()
    del expected[f"ram/from-auto{inside}"], expected[f"ram/from-cold{inside}"]
    if flushed:  # The disk had them already.
        expected |= {f"ram/from-{old}{inside}": f"{old}/to-ram".encode() for old in TIERS[:2]}
    assert files(ruled.path) == expected
    ruled.assert_cold_is(*(name for name in expected if name.startswith("cold/")))


@pytest.mark.parametrize("old", ["auto", "ram"])
@pytest.mark.parametrize("inside", ["", "/deep/file"])
def test_what_is_renamed_to_the_disk_tier_is_on_disk_at_once(ruled, old, inside):
    ruled.save(f"{old}/a{inside}", A)
    (ruled.path / old / "a").rename(ruled.path / "disk/a")
    assert files(ruled.disk) == {f"disk/a{inside}": A}


def test_a_file_written_through_never_shows_the_inode_number_of_another(tiers):
    old = [f"model-{number}" for number in range(20)]
    new = [f"source-{number}" for number in range(40)]
    for name in old:
        tiers.save(name, A)
    tiers.start("keep=0", rules=rule("source-*", tier="disk"))
    for name in old:
        tiers.save(name, B)
    tiers.mount.flush()
    for name in new:
        tiers.save(name, C)
    assert len({(tiers.path / name).stat().st_ino for name in old + new}) == len(old + new)


def test_a_name_that_scratch_has_left_is_flushed_again(tiers):
    tiers.save("model", A)
    tiers.start(rules=rule("*.tmp", tier="ram"))
    (tiers.path / "model").rename(tiers.path / "model.tmp")
    tiers.save("model.tmp", B)
    tiers.save("model", C)
    tiers.mount.flush()
    assert files(tiers.disk) == {"model": C, "model.tmp": A}


def test_scratch_keeps_no_other_file_from_the_disk_in_random_work(tiers, tmp_path):
    tiers.start(rules=RULES, cold=True)
    for _ in random_rounds(10, tiers.path, tmp_path / "plain", ["auto", "ram"], 6, steps=50):
        tiers.mount.flush()
        on_disk = files(tiers.disk / "auto")
        expected = files(tmp_path / "plain/auto")
        assert [name for name in expected if on_disk.get(name) != expected[name]] == []


def test_scratch_is_not_written_by_a_flush_an_fsync_or_the_unmount(tiers):
    tiers.save("ram/old", A)
    tiers.start("ram=8M,fsync=disk", rules=RULES, cold=True)
    tiers.save("ram/old", B)
    tiers.save("ram/spilled", noise(12 * MIB))
    with open(tiers.path / "ram/log", "ab", buffering=0) as log:
        log.write(C)
        os.fsync(log.fileno())
    with contextlib.closing(sqlite3.connect(tiers.path / "ram/study.db")) as database:
        database.execute("create table trials(loss)")
    tiers.mount.flush()
    assert (tiers.path / "ram/spilled").read_bytes() == noise(12 * MIB)
    assert (tiers.path / "ram/old").read_bytes() == B
    tiers.stop()
    assert files(tiers.path) == {"ram/old": A}
    assert sum(map(len, files(tiers.path / ".tierfs").values())) < MIB


def test_a_save_through_a_scratch_name_replaces_its_target(tiers):
    tiers.save("model", A)
    tiers.start(rules=rule("*.tmp", tier="ram"))
    tiers.save("model.tmp", B)
    tiers.mount.flush()
    assert files(tiers.disk) == {"model": A}
    (tiers.path / "model.tmp").rename(tiers.path / "model")
    tiers.stop()
    assert files(tiers.path) == {"model": B}


def test_git_and_sqlite_are_written_through(ruled):
    if not shutil.which("git"):
        pytest.skip("git is not installed")
    git = ["git", "-c", "user.name=a", "-c", "user.email=a@example.com", "-C"]
    ruled.save("auto/model", A)
    ruled.save("disk/repo/train.py", A)
    for command in ("init", "add .", "commit -m one", "mv train.py b.py", "commit -m two", "gc"):
        run(*git, ruled.path / "disk/repo", *command.split())
    for journal in ("wal", "delete"):
        with contextlib.closing(sqlite3.connect(ruled.path / f"disk/{journal}.db")) as database:
            database.executescript(f"pragma journal_mode={journal}; create table trials(loss)")
    os.setxattr(ruled.path / "disk/wal.db", "user.note", b"kept")
    (ruled.path / "disk/link").symlink_to("wal.db")
    assert_same(
        without_folder_times(ruled.path / "disk"), without_folder_times(ruled.disk / "disk")
    )
    assert files(ruled.disk / "auto") == {}
    run(*git, ruled.path / "disk/repo", "fsck", "--strict")


def test_each_rule_has_its_own_keep_and_fsync(tiers):
    tiers.start(rules=rule("*.pt", keep=2) + rule("none.pt", keep=0) + rule("sure", fsync="disk"))
    for data in (A, B, C):
        for name in ("two.pt", "none.pt", "one", "sure"):
            with open(tiers.path / name, "wb", buffering=0) as file:
                file.write(data)
                os.fsync(file.fileno())
            assert (files(tiers.disk).get(name) == data) == (name == "sure")
    tiers.stop()
    kept = [os.path.basename(name) for name in files(tiers.path / ".tierfs/kept")]
    assert sorted(kept) == ["one", "sure", "two.pt", "two.pt"]


def test_each_interval_has_its_own_clock(tiers):
    tiers.start("flush=1h", rules=rule("*.json", flush="0.2s") + rule("*.bin", flush="never"))
    for name in ("model.pt", "cache.bin", "state.json"):
        tiers.save(name, b"{}")
    wait_until((tiers.disk / "state.json").exists, "the short interval is flushed")
    assert list(files(tiers.disk)) == ["state.json"]
    assert 3500 < tiers.explain("model.pt")["next_flush_seconds"] <= 3600
    assert tiers.explain("cache.bin")["next_flush_seconds"] is None
    (tiers.path / "cache.bin").rename(tiers.path / "cache.json")
    wait_until((tiers.disk / "cache.json").exists, "the renamed file is flushed", 10)
    tiers.mount.flush()
    assert files(tiers.disk) == files(tiers.path)


def test_explain_follows_a_file_from_ram_to_the_cold_disk(tiers):
    tiers.start(rules=rule("*.pt", keep=3, tier="ram") + rule("run/", tier="cold"), cold=True)

    def where():
        explained = tiers.explain("run/a.pt")
        return [explained[key] for key in ("type", "in_ram", "on_disk", "pending")]

    explained = tiers.explain("run/a.pt")
    assert [match["match"] for match in explained["rules"]] == ["*.pt", "run/"]
    assert (explained["tier"], explained["keep"]) == ("cold", 3)
    assert where() == ["absent", False, None, False]
    tiers.save("run/a.pt", A)
    assert where() == ["file", True, None, True]
    tiers.mount.flush()
    assert where() == ["file", False, "cold", False]
    assert tiers.explain("run/a.pt")["cold_path"] == str(tiers.cold / "run/a.pt")


def test_new_rules_apply_to_files_that_are_already_there(ruled):
    ruled.save("auto/flushed", A)
    ruled.save("cold/flushed", A)
    ruled.mount.flush()
    for name in ("ram/scratch", "auto/pending", "source"):
        ruled.save(name, B)
    ruled.config.write_text(rule("auto/", tier="cold") + rule("source", tier="disk"))
    run("tierfs", "set", ruled.path, f"config={ruled.config}")
    with open(ruled.path / "source", "ab") as source:
        source.write(C)
    assert files(ruled.disk).get("source") == B + C
    expected = files(ruled.path)
    ruled.mount.flush()
    wait_until((ruled.disk / "auto/flushed").is_symlink, "the flushed file is cold", 10)
    ruled.stop()
    assert files(ruled.path) == expected
    assert "auto/pending" in ruled.cold_links()
