"""The lint rule that keeps the engine's folders in layers."""

import subprocess
import sys

import pytest

from tests.support.mounts import CHECKOUT


def lint(root):
    command = [sys.executable, CHECKOUT / "tools/layers.py", root]
    return subprocess.run(command, capture_output=True, text=True, check=False, timeout=60)


@pytest.mark.parametrize(
    ("file", "include", "allowed"),
    [
        ("flush/cut.cc", "tiering/tree/node.h", True),
        ("engine.cc", "tiering/mirror/mirror.h", True),
        ("flush/cut.cc", "tiering/mirror/mirror.h", False),
        ("mirror/mirror.cc", "tiering/engine.h", False),
        ("base/text.cc", "fs/session.h", False),
        ("unknown/new.cc", "tiering/base/text.h", False),
    ],
)
def test_a_folder_includes_only_what_is_beneath_it(tmp_path, file, include, allowed):
    path = tmp_path / "tiering" / file
    path.parent.mkdir(parents=True)
    path.write_text(f'#include "{include}"\n')
    result = lint(tmp_path)
    assert (result.returncode == 0) == allowed
    assert (file in result.stderr) != allowed
