"""Libraries that make a program stop or die at a chosen call."""

import os
import shutil
from pathlib import Path

import pytest

from tests.support.mounts import run


def environment_with(source, folder):
    """Builds one in `folder`, and returns the environment that loads it."""
    if not shutil.which("c++"):
        pytest.skip("needs a C++ compiler")
    library, source = folder / "preload.so", Path(__file__).with_name(source)
    run("c++", "-std=c++20", "-shared", "-fPIC", "-o", library, source, "-ldl")
    sanitizer = os.environ.get("ASAN_OPTIONS", "") + ":verify_asan_link_order=0"
    return os.environ | {"LD_PRELOAD": str(library), "ASAN_OPTIONS": sanitizer}
