"""The last lines of tools/test name what failed."""

import sys
from pathlib import Path

from tests.support.mounts import run

FAILURES = Path(__file__).resolve().parents[2] / "tools/failures.sh"


def names_in(folder, log):
    (folder / "log").write_text(log)
    script = 'source "$0"; name_failures "$1"'
    return run("bash", "-euo", "pipefail", "-c", script, FAILURES, folder / "log").stdout.split(
        "\n"
    )[:-1]


def pytest_log(folder, source, *flags):
    (folder / "tests").mkdir()
    (folder / "tests/test_it.py").write_text(source)
    done = run(sys.executable, "-m", "pytest", "-ra", *flags, "tests", cwd=folder, check=False)
    return done.stdout + done.stderr


def test_pytests_failures_and_errors_are_named(tmp_path):
    source = """
import pytest
@pytest.mark.parametrize("word", ["good", "a - b"])
def test_a(word): assert word == "good"
def test_b(no_such_fixture): pass
"""
    names = names_in(tmp_path, pytest_log(tmp_path, source))
    assert sorted(names) == ["tests/test_it.py::test_a[a - b]", "tests/test_it.py::test_b"]


def test_a_test_that_ran_out_of_time_is_named(tmp_path):
    source = """
import time
def test_slow(): time.sleep(600)
"""
    limit = ("-o", "faulthandler_timeout=3", "-o", "faulthandler_exit_on_timeout=true")
    names = names_in(tmp_path, pytest_log(tmp_path, source, *limit))
    assert names == ["tests/test_it.py::test_slow (hung or crashed)"]


def test_ctests_programs_their_cases_and_the_linters_are_named(tmp_path):
    log = """[  FAILED  ] Cut.Waits (3 ms)
[  FAILED  ] 1 test, listed below:
[  FAILED  ] Cut.Waits
The following tests FAILED:
\t  4 - engine_test (Failed)
lint: failed: ruff check mypy
"""
    assert names_in(tmp_path, log) == ["Cut.Waits", "engine_test (Failed)", "ruff check mypy"]
    assert names_in(tmp_path, "collecting\nKilled\n") == ["Killed"]
