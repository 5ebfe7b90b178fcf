import os

import pytest

from tests.safety.devices import why_no_loop_disk
from tests.trainers import jobs

pytest.register_assert_rewrite("tests.trainers.node_faults")


@pytest.fixture(scope="session", autouse=True)
def _trainers(tmp_path_factory):
    if not os.environ.get("TIERFS_TRAINERS"):
        pytest.skip("real trainers need more packages and minutes: run tools/trainers")
    if reason := why_no_loop_disk("ext4") or why_no_loop_disk("xfs"):
        pytest.exit(f"cannot run the trainers: {reason}", returncode=1)
    jobs.start_server(tmp_path_factory.mktemp("home"))


def pytest_terminal_summary(terminalreporter):
    def recorded(key):
        reports = terminalreporter.getreports("passed") + terminalreporter.getreports("failed")
        return [row for report in reports for name, row in report.user_properties if name == key]

    if cuts := recorded("cut"):
        terminalreporter.section("power cuts")
        print(f"{'':24}{'cuts':>12}{'in a flush':>12}{'in renames':>12}")
        for trainer in dict.fromkeys(name for name, *_ in cuts):
            own = [(1, *where) for name, *where in cuts if name == trainer]
            print(f"{trainer:24}", *(f"{sum(n):12}" for n in zip(*own, strict=True)), sep="")
    if sizes := recorded("bytes"):
        terminalreporter.section("megabytes")
        print(f"{'':40}{'written':>12}{'work disk':>12}{'system disk':>12}")
        for name, *own in sizes:
            cells = ("-" if size is None else f"{size / 1e6:.1f}" for size in own)
            print(f"{name:40}", *(f"{n:>12}" for n in cells), sep="")
