"""A normal user can do everything with their own mount, and nothing with another's."""

import os
import stat

import pytest

from tests.support.users import ALICE, BOB, ROOT


def assert_denied(sandbox, user, script):
    done = sandbox.shell(user, script, check=False)
    assert done.returncode != 0, f"`{script}` was allowed"
    assert any(words in done.stderr.lower() for words in ("permission denied", "not permitted"))


@pytest.mark.parametrize("end", ["tierfs unmount workspace", "tierfs flush-now workspace"])
def test_normal_user_mounts_saves_and_flushes(sandbox, end):
    sandbox.mount(ALICE)
    sandbox.shell(ALICE, "mkdir workspace/run; for i in 1 2 3; do echo $i > workspace/run/m; done")
    saved = sandbox.workspace / "run/m"  # The mount is not in our namespace, so this is the disk.
    assert not saved.parent.exists()
    sandbox.shell(ALICE, end)
    assert saved.read_text() == "3\n"
    assert (saved.stat().st_uid, saved.stat().st_gid) == (ALICE, ALICE)


def test_normal_user_flushes_new_read_only_folders_and_unreadable_files(sandbox):
    sandbox.mount(ALICE)
    sandbox.shell(
        ALICE,
        "cd workspace; mkdir -p outer/inner; echo secret > outer/inner/file;"
        "chmod 000 outer/inner/file; chmod 555 outer/inner outer; cd; tierfs unmount workspace",
    )
    assert (sandbox.workspace / "outer/inner/file").read_text() == "secret\n"
    for name, mode in {"outer": 0o555, "outer/inner": 0o555, "outer/inner/file": 0}.items():
        assert stat.S_IMODE((sandbox.workspace / name).stat().st_mode) == mode


@pytest.mark.parametrize(
    ("before", "change", "folder_mode", "file_mode"),
    [
        ("chmod 555 .", "echo new > file", 0o555, 0o644),
        ("chmod 555 .", "chmod 755 .; echo new > tmp; mv tmp file; chmod 555 .", 0o555, 0o644),
        ("chmod 000 file", "chmod 600 file; echo new > file; chmod 000 file", 0o755, 0),
        ("chmod 200 file", "echo new > file", 0o755, 0o200),
        ("chmod 444 file", "rm -f file; echo new > file", 0o755, 0o644),
        (": > file; chmod 444 file", "chmod 644 file; echo new >> file", 0o755, 0o644),
        ("true", "echo new > file; chmod 000 .", 0, 0o644),
    ],
)
def test_modes_on_disk_do_not_stop_a_normal_users_save(
    sandbox, before, change, folder_mode, file_mode
):
    sandbox.shell(ALICE, f"umask 22; mkdir workspace/d; cd workspace/d; echo old > file; {before}")
    sandbox.mount(ALICE)
    sandbox.shell(ALICE, f"umask 22; cd workspace/d; {change}; cd; tierfs unmount workspace")
    file = sandbox.workspace / "d/file"
    assert list(file.parent.iterdir()) == [file]
    assert file.read_text() == "new\n"
    assert stat.S_IMODE(file.stat().st_mode) == file_mode
    assert stat.S_IMODE(file.parent.stat().st_mode) == folder_mode


def test_normal_user_renames_and_removes_read_only_folders(sandbox):
    sandbox.shell(ALICE, "cd workspace; mkdir a b; echo 1 > a/f; echo 2 > b/f; chmod 555 a b")
    sandbox.mount(ALICE)
    sandbox.shell(ALICE, "cd workspace; mv a c; chmod 755 b; rm -r b; cd; tierfs unmount workspace")
    assert sorted(path.name for path in sandbox.workspace.iterdir()) == [".tierfs", "c"]
    assert (sandbox.workspace / "c/f").read_text() == "1\n"


def test_busy_unmount_names_the_holder_to_a_normal_user(sandbox):
    sandbox.mount(ALICE)
    done = sandbox.shell(ALICE, "cd workspace; tierfs unmount . || exit 1", check=False)
    assert done.returncode != 0
    assert f"working directory in {sandbox.workspace}" in done.stderr


def test_user_cannot_mount_a_folder_that_is_not_theirs(sandbox):
    assert_denied(sandbox, BOB, 'mount.tierfs workspace -o "$OPTIONS"')
    assert list(sandbox.workspace.iterdir()) == []


def test_others_are_kept_out_without_allow_other(sandbox):
    sandbox.mount(ALICE)
    assert_denied(sandbox, BOB, "ls workspace")


def test_allow_other_enforces_owners_and_modes(sandbox):
    sandbox.mount(ROOT, "allow_other")
    sandbox.shell(
        ALICE,
        "umask 22; cd workspace; echo a > public; echo b > private; chmod 600 private;"
        "mkdir -m 700 closed; mkdir -m 1777 sticky; echo c > sticky/alices",
    )
    assert sandbox.shell(BOB, "cat workspace/public").stdout == "a\n"
    sandbox.shell(BOB, "echo d > workspace/sticky/bobs")
    for attempt in (
        "cat private",
        "ls closed",
        "echo x > public",
        "echo x >> public",
        "touch new",
        "chmod 666 public",
        "mv public other",
        "rm -f sticky/alices",
        "chown 0 sticky/bobs",
    ):
        assert_denied(sandbox, BOB, f"cd workspace; {attempt}")
    sandbox.shell(ROOT, "tierfs unmount workspace")
    assert (sandbox.workspace / "public").read_text() == "a\n"
    assert (sandbox.workspace / "sticky/alices").stat().st_uid == ALICE
    assert (sandbox.workspace / "sticky/bobs").stat().st_uid == BOB


def test_set_group_id_folder_passes_on_its_group(sandbox):
    sandbox.mount(ROOT, "allow_other")
    sandbox.shell(ALICE, "mkdir workspace/team; chmod 2777 workspace/team")
    sandbox.shell(BOB, "cd workspace/team; mkdir run; echo 1 > run/model")
    sandbox.shell(ROOT, "tierfs unmount workspace")
    assert (sandbox.workspace / "team/run").stat().st_mode & stat.S_ISGID
    assert (sandbox.workspace / "team/run/model").stat().st_gid == ALICE


@pytest.mark.parametrize(
    "write",
    [
        "echo x > $f",
        "echo x >> $f",
        ": > $f",
        "truncate --size 1 $f",
        "fallocate --length 9 $f",
        "fallocate --punch-hole --length 1 $f",
    ],
)
def test_write_by_another_user_clears_set_id_bits_as_the_disk_does(sandbox, write):
    """A member of the file's group keeps a set-group-id bit that has no effect."""
    files = {"a": (0o4777, ALICE), "b": (0o6777, BOB), "c": (0o6666, ALICE), "d": (0o2666, ALICE)}
    files["e"] = (0o6666, BOB)
    expected = ["777", "777", "666", "666", "2666"]
    for name, (mode, group) in files.items():
        (sandbox.workspace / name).write_text("data")
        os.chown(sandbox.workspace / name, ALICE, group)
        (sandbox.workspace / name).chmod(mode)
    sandbox.mount(ROOT, "allow_other")
    script = f"cd workspace; for f in *; do {write}; stat -c %a $f; done"
    assert sandbox.shell(BOB, script).stdout.split() == expected
    sandbox.shell(ROOT, "tierfs unmount workspace")
    assert sandbox.shell(ROOT, "stat -c %a workspace/*").stdout.split() == expected


def test_a_set_id_bit_that_is_set_in_mid_save_is_cleared_by_the_next_write(sandbox):
    sandbox.mount(ALICE)
    script = """
import os
file = os.open("workspace/tool", os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
os.write(file, bytes(600_000))
os.fchmod(file, 0o4755)
os.write(file, bytes(10))
print(oct(os.fstat(file).st_mode))
"""
    assert sandbox.shell(ALICE, f"python3 -c '{script}'").stdout == "0o100755\n"


@pytest.mark.parametrize("pause", ["true", "sync tool"])
def test_another_users_program_is_not_set_id_to_the_mounts_owner_on_disk(sandbox, pause):
    sandbox.shell(ROOT, "echo user_allow_other > fuse.conf; mount --bind fuse.conf /etc/fuse.conf")
    sandbox.workspace.chmod(0o777)
    sandbox.mount(ALICE, "allow_other")
    sandbox.shell(BOB, f"cd workspace; exec 3<> tool; echo x >&3; {pause}; chmod 6755 tool")
    sandbox.shell(ALICE, "tierfs unmount workspace")
    assert stat.S_IMODE((sandbox.workspace / "tool").stat().st_mode) == 0o755


def test_only_the_owner_and_root_control_a_mount(sandbox):
    sandbox.mount(ALICE)
    sandbox.shell(ALICE, "echo 1 > workspace/model")
    for command in ("status", "flush-now", "unmount"):
        assert_denied(sandbox, BOB, f"tierfs {command} workspace")
    assert not (sandbox.workspace / "model").exists()
    sandbox.shell(ROOT, "tierfs unmount workspace")
    assert (sandbox.workspace / "model").read_text() == "1\n"


def test_another_user_cannot_reach_the_ram_tier(sandbox):
    ram_path = sandbox.mount(ALICE)["ram_path"]
    sandbox.shell(ALICE, "echo secret > workspace/model")
    names = sandbox.shell(ALICE, f"ls {ram_path}").stdout.split()
    assert names
    assert_denied(sandbox, BOB, f"touch {ram_path}/new")
    for name in names:
        assert_denied(sandbox, BOB, f"cat {ram_path}/{name}")


def test_kept_versions_are_as_private_as_their_folder(sandbox):
    sandbox.shell(ALICE, "mkdir -m 700 workspace/closed; echo secret > workspace/closed/model")
    sandbox.mount(ALICE)
    sandbox.shell(ALICE, "echo newer > workspace/closed/model; tierfs unmount workspace")
    assert sandbox.shell(ALICE, "grep -rl secret workspace/.tierfs").stdout
    assert sandbox.shell(BOB, "grep -rl secret workspace/.tierfs", check=False).stdout == ""
