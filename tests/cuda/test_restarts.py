"""Direct saves and loads go on when the daemon is restarted or upgraded under them."""

import itertools
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import tierfs
from tests.cuda.children import FORK, exit_code, forked
from tests.cuda.states import LARGE, step_in, version
from tests.support.mounts import TIMEOUT, wait_until
from tierfs import _library

pytestmark = pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")


def test_every_save_among_kills_and_upgrades_is_finished(mount, model, non_blocking):
    saved, stop = FORK.RawValue("i"), FORK.Event()

    def trainer():
        for step in itertools.count(1):
            with tierfs.saving(mount.path):
                for path in (model, model.with_name("optimizer.pt")):
                    tierfs.save(version(step, 4 * LARGE), path, non_blocking=non_blocking)
            assert step_in(model) == step
            saved.value = step
            if stop.is_set():
                return

    with forked(trainer) as child:
        for blow in range(16):
            before = saved.value
            wait_until(lambda old=before: saved.value > old or not child.is_alive(), "it saves")
            time.sleep(blow / 1000)
            mount.upgrade() if blow % 4 == 3 else mount.restart()
        stop.set()
        assert exit_code(child) == 0
    mount.flush()
    assert step_in(mount.disk / model.name) == step_in(mount.disk / "optimizer.pt") == saved.value


def test_a_save_whose_slot_is_lost_is_copied_to_a_new_one(mount, model, device):
    with ThreadPoolExecutor(1) as pool:
        for step in range(6):
            saving = pool.submit(tierfs.save, version(step, 30 * LARGE, device), model)
            time.sleep(step / 200)
            mount.restart()
            saving.result(TIMEOUT)
            assert step_in(model) == step
    mount.flush()
    assert step_in(mount.disk / model.name) == step


@pytest.mark.parametrize("rewritten", [False, True])
def test_a_load_goes_on_unless_the_file_has_changed(mount, model, rewritten):
    tierfs.save({"weights": torch.arange(LARGE)}, model)
    contents = model.read_bytes()
    load = _library.Load(model)
    try:
        mount.restart()
        if not rewritten:
            assert load.read(0, len(contents)) == contents
            return
        model.write_bytes(contents[::-1])
        with pytest.raises(OSError, match="saved again"):
            load.read(0, len(contents))
    finally:
        load.close()
