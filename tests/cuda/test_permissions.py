"""A direct save may do what its user may do, and no more."""

import ctypes
import os

import pytest

import tierfs
from tests.cuda.children import in_child
from tests.cuda.states import step_in, torch_bytes, version
from tests.safety.files import names
from tests.support.users import ALICE, BOB, ROOT

pytestmark = pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")


def put(path, owner, mode):
    path.write_bytes(torch_bytes(version(1)))
    assert step_in(path) == 1  # Also imports what torch.load needs, which a user may not reach.
    os.chown(path, owner, owner)
    path.chmod(mode)


def as_user(user, status, work):
    """Runs `work` in the root of the sandbox's mount."""

    def enter():
        namespace = os.open(f"/proc/{status['pid']}/ns/mnt", os.O_RDONLY)
        assert ctypes.CDLL(None).setns(namespace, 0) == 0
        os.setgroups([])
        os.setgid(user)
        os.setuid(user)
        os.chdir(status["mountpoint"])
        work()

    assert in_child(enter) == 0


def assert_denied(*paths):
    for path in paths:
        with pytest.raises(PermissionError):
            tierfs.save(version(9), path)


def test_a_normal_user_saves_directly_into_their_own_mount(sandbox):
    def work():
        tierfs.save(version(2), "model.pt")
        tierfs.save_file(version(3), "model.safetensors")
        assert tierfs.load_file("model.safetensors")["step"] == 3
        assert tierfs.counters().direct_saves == 2
        tierfs.flush(".")

    as_user(ALICE, sandbox.mount(ALICE), work)
    model = sandbox.workspace / "model.pt"
    assert step_in(model) == 2
    assert (model.stat().st_uid, model.stat().st_gid) == (ALICE, ALICE)


def test_modes_bind_the_mounts_owner_too(sandbox):
    sandbox.shell(ALICE, "mkdir -m 555 workspace/closed")
    put(sandbox.workspace / "read_only.pt", ALICE, 0o444)
    put(sandbox.workspace / "closed/model.pt", ALICE, 0o644)
    sandbox.shell(ROOT, "mkdir -m 1777 workspace/sticky")
    put(sandbox.workspace / "sticky/model.pt", BOB, 0o666)

    def work():
        assert_denied("read_only.pt", "closed/model.pt", "closed/new.pt", "sticky/model.pt")
        tierfs.save_file(version(1), "unreadable")
        os.chmod("unreadable", 0o200)
        with pytest.raises(PermissionError):
            tierfs.load_file("unreadable")
        tierfs.flush(".")

    as_user(ALICE, sandbox.mount(ALICE), work)
    assert [step_in(path) for path in sandbox.workspace.rglob("*.pt")] == [1, 1, 1]


def test_a_second_user_saves_by_an_ordinary_write_within_the_modes(sandbox):
    sandbox.shell(ALICE, "mkdir -m 1777 workspace/team")
    put(sandbox.workspace / "team/alices.pt", ALICE, 0o666)
    put(sandbox.workspace / "team/private.pt", ALICE, 0o600)

    def work():
        with pytest.warns(tierfs.SlowPathWarning, match="owner"):
            tierfs.save(version(2), "team/bobs.pt")
        tierfs.save_file(version(3), "team/bobs.safetensors")
        assert tierfs.load_file("team/bobs.safetensors")["step"] == 3
        assert tierfs.counters().direct_saves == 0
        assert_denied("new.pt", "team/alices.pt", "team/private.pt")
        with pytest.raises(PermissionError):
            tierfs.load_file("team/private.pt")

    as_user(BOB, sandbox.mount(ROOT, "allow_other"), work)
    sandbox.shell(ROOT, "tierfs unmount workspace")
    team = sandbox.workspace / "team"
    assert names(sandbox.workspace) == ["team"]
    assert names(team) == ["alices.pt", "bobs.pt", "bobs.safetensors", "private.pt"]
    assert [step_in(team / f"{name}.pt") for name in ("alices", "private", "bobs")] == [1, 1, 2]
    assert (team / "bobs.pt").stat().st_uid == BOB
