"""A client that errs or goes away gets errors, and harms nothing."""

import os
import stat

import pytest

import tierfs
from tests.cuda.raw_client import RawClient
from tests.cuda.states import step_in, torch_bytes, version
from tests.safety.files import names
from tests.support.mounts import wait_until


@pytest.fixture
def contents():
    return torch_bytes(version(2))


@pytest.fixture
def client(mount):
    with RawClient(mount) as client:
        yield client


def assert_unharmed(mount, name, step):
    tierfs.flush(mount.path)
    assert names(mount.path) == names(mount.disk) == [name]
    assert step_in(mount.disk / name) == step
    assert mount.status()["errors"] == []


def test_bad_requests_are_refused_and_the_save_goes_on(mount, model, client, contents):
    slot = client.fill(contents)
    offer = {"slot": slot, "crc32": 0, "mode": 0o644}
    for command, fields in [
        ("dance", {}),
        (7, {}),
        *(("reserve", {"size": size}) for size in (-1, 1.5, "1", None, [], 2**64, 2**64 - 1)),
        ("reserve", {}),
        ("reserve", {"size": 1, "replaces": -1}),
        *(("reserve", {"size": 1, "folder": folder}) for folder in ("a", None, [0], ["a"])),
        ("offer", {"slot": slot}),
        *(("offer", offer | {"slot": other}) for other in (0, slot + 1, slot + 2**32)),
        ("offer", offer | {"crc32": 2**32}),
        ("offer", offer | {"mode": "644"}),
        ("finish", {"slot": slot + 1}),
        *(("release", {"slots": slots}) for slots in ([slot], [slot + 1], ["a"], "a")),
        *(("borrow", {"path": path, "inode": 1}) for path in ("a", [0], ["a"], [], list(b"../a"))),
    ]:
        assert client.ask(command, **fields).keys() & {"error", "refused"}, (command, fields)
        assert client.files == []
    client.commit(slot, contents, model)
    assert "error" in client.ask("finish", slot=slot)
    assert "error" in client.ask("offer", **offer)
    assert_unharmed(mount, model.name, 2)


@pytest.mark.parametrize(
    "line",
    [b"", b"\xff\0", b"[]", b'{"a":' * 5000, b" " * (4 << 20)],
    ids=["empty", "binary", "list", "deep", "long"],
)
def test_what_is_no_request_ends_only_that_connection(mount, model, client, contents, line):
    client.fill(contents)
    assert client.send(line) is None
    tierfs.save(version(1), model)
    assert_unharmed(mount, model.name, 1)


def test_one_client_cannot_use_anothers_slot(mount, model, client, contents):
    slot = client.fill(contents)
    with RawClient(mount) as other:
        assert other.fill(bytes(len(contents))) != slot
        assert "error" in other.ask("offer", slot=slot, crc32=0, mode=0)
        assert "error" in other.ask("finish", slot=slot)
        assert "error" in other.ask("release", slots=[slot])
    client.commit(slot, contents, model)
    assert_unharmed(mount, model.name, 2)


def test_an_offer_is_unlisted_and_serves_for_one_rename(mount, model, client, contents):
    slot = client.fill(contents)
    offer = mount.path / client.offer(slot, contents, mode=0o7777)
    assert "error" in client.ask("offer", slot=slot, crc32=0, mode=0)
    assert names(mount.path) == []
    offer.rename(model)
    assert model.stat().st_mode == stat.S_IFREG | 0o777
    with pytest.raises(FileNotFoundError):
        offer.rename(mount.path / "twice")
    assert client.ask("finish", slot=slot) == {}
    assert_unharmed(mount, model.name, 2)


def test_a_finished_offer_cannot_be_renamed_even_if_the_kernel_knows_it(
    mount, model, client, contents
):
    tierfs.save(version(1), model)
    slot = client.fill(contents)
    offer = mount.path / client.offer(slot, contents)
    assert offer.stat().st_size == len(contents)
    client.ask("finish", slot=slot)
    with pytest.raises(FileNotFoundError):
        offer.rename(model)
    assert_unharmed(mount, model.name, 1)


@pytest.mark.parametrize("offered", [False, True], ids=["reserved", "offered"])
def test_a_client_that_hangs_up_before_its_rename_leaves_nothing(mount, model, contents, offered):
    model.write_bytes(torch_bytes(version(1)))
    with RawClient(mount) as client:
        slot = client.fill(contents)
        if offered:
            client.offer(slot, contents)
        assert mount.status()["direct_slot_bytes"] > 0
    wait_until(lambda: mount.status()["direct_slot_bytes"] == 0, "the slot is freed")
    assert_unharmed(mount, model.name, 1)


def test_a_client_that_hangs_up_after_its_rename_has_saved(mount, model, contents):
    with RawClient(mount) as client:
        model.with_name(client.offer(client.fill(contents), contents)).rename(model)
    assert_unharmed(mount, model.name, 2)


def test_reservations_are_limited_for_each_client(mount, model, client):
    replies = [client.ask("reserve", size=1) for _ in range(65)]
    assert len({reply["slot"] for reply in replies[:64]}) == 64
    assert "at most 64" in replies[64]["error"]
    tierfs.save(version(1), model)
    for reply in replies[:64]:
        assert client.ask("finish", slot=reply["slot"]) == {}
    assert_unharmed(mount, model.name, 1)


def test_a_loan_is_read_only_and_of_the_file_that_was_named(model, client):
    tierfs.save(version(1), model)
    path, inode = list(os.fsencode(model.name)), model.stat().st_ino
    assert "refused" in client.ask("borrow", path=path, inode=inode + 1)
    runs = client.ask("borrow", path=path, inode=inode)["runs"]
    with pytest.raises(OSError):
        os.pwrite(client.files[0], b"x", 0)
    lent = model.read_bytes()
    for step in (2, 3, 4):
        tierfs.save(version(step), model)
    assert b"".join(os.pread(client.files[file], size, at) for _, size, file, at in runs) == lent
