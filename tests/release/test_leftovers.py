"""What the first release left on disk and in RAM opens whole with today's programs."""

import contextlib
import json

import pytest

from tests.release import leftovers
from tests.release.leftovers import COLD, FLUSHED, FRAGMENT, KEPT, LAST_SEEN, MIRROR, OPTIONS
from tests.safety.devices import why_no_loop_disk
from tests.safety.files import held_back, set_aside
from tests.support.mounts import Mount, run
from tests.support.tiers import files
from tests.support.users import require_fuse
from tests.support.watchdog import watchdog


@pytest.fixture
def left():
    """The release's directory, not yet mounted."""
    if reason := why_no_loop_disk("ext4"):
        pytest.skip(reason)
    require_fuse()
    with leftovers.home():
        run("tar", "-xf", leftovers.ARCHIVE, "-C", leftovers.HOME)
        with (
            leftovers.mounted_image(),
            contextlib.closing(Mount(leftovers.WORKSPACE, leftovers.RAM)) as mount,
            watchdog(mount),
        ):
            yield mount


def differences(root, expected):
    """By name, since the bytes would fill the report."""
    found = files(root)
    return sorted(name for name in found | expected if found.get(name) != expected.get(name))


def test_all_that_was_pending_is_recovered_and_reaches_every_disk(left):
    assert differences(left.disk, FLUSHED) == []
    left.mount(OPTIONS)
    assert left.status()["errors"] == []
    assert differences(left.path, LAST_SEEN) == []
    assert held_back(left) == ["held.zip"]

    left.unmount(check=False)  # It reports the fragment.
    left.wait_for_exit()
    published = LAST_SEEN | {"held.zip": FLUSHED["held.zip"]}
    assert differences(left.disk, published) == []
    assert differences(MIRROR, published) == []
    assert sorted(files(COLD)) == ["cold-new-name.zip", "cold.zip"]
    assert set_aside(left, "held") == [("held.zip", FRAGMENT)]
    assert set_aside(left, "rescued") == []
    assert list(leftovers.RAM.iterdir()) == []


def test_its_kept_version_its_fragment_and_its_removals_can_be_undone(left):
    left.mount(OPTIONS)
    listed = json.loads(run("tierfs", "versions", "--json", left.path / "versioned.zip").stdout)
    assert [each["size_bytes"] for each in listed["versions"]] == [len(KEPT)]
    for name in ("versioned.zip", "held.zip", "removed.zip", "removed-folder"):
        run("tierfs", "restore", left.path / name)
    back = {name: FLUSHED[name] for name in ("held.zip", "removed.zip", "removed-folder/inner.zip")}
    assert differences(left.disk, LAST_SEEN | back | {"versioned.zip": KEPT}) == []


def test_without_the_ram_tier_its_last_flush_opens_on_every_disk(left):
    (tier,) = leftovers.RAM.iterdir()
    tier.rename(leftovers.HOME / "lost")
    left.mount(OPTIONS)
    assert differences(left.path, FLUSHED) == []
    left.flush()
    assert differences(MIRROR, FLUSHED) == []
    assert sorted(files(COLD)) == ["cold-renamed.zip", "cold.zip"]
