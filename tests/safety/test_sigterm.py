"""A shutdown signals the daemon and the trainer together."""

import signal

import pytest

from tests.safety.files import names, npy
from tests.support.mounts import TIMEOUT, is_mounted

# It saves again and again, so that some save meets each stage of the daemon's end.
SAVES_ON_SIGTERM = """
import os, signal, sys
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
os.chdir(sys.argv[1])
print("ready", flush=True)
signal.sigwait([signal.SIGTERM])
for step in range(200):
    name = f"model-{step}"
    try:
        with open(name + sys.argv[2], "wb") as file:
            file.write(name.encode() * 10_000)
        os.rename(name + sys.argv[2], name)
    except OSError:
        break
    print(name, flush=True)
"""


@pytest.mark.parametrize("suffix", ["", ".tmp"], ids=["in place", "by rename"])
@pytest.mark.parametrize("head_start", [0, 1, 10])
def test_a_save_on_sigterm_reaches_the_disk_or_fails(mount, start_python, head_start, suffix):
    (mount.path / "earlier.npy").write_bytes(npy(1))
    trainer = start_python(SAVES_ON_SIGTERM, mount.path, suffix)
    trainer.terminate()
    accepted = [trainer.stdout.readline().strip() for _ in range(head_start)]
    mount.signal(signal.SIGTERM)
    assert trainer.wait(TIMEOUT) == 0
    accepted += trainer.stdout.read().split()
    mount.wait_for_exit()

    assert not is_mounted(mount.path)
    assert (mount.path / "earlier.npy").read_bytes() == npy(1)
    assert set(accepted) <= set(names(mount.path))
    for path in mount.path.glob("model-*"):
        assert path.read_bytes() == path.stem.encode() * 10_000
