"""One run under torchrun that meets one fault after another, and must train as if it met none."""

import contextlib
import json

import pytest

from tests.trainers.cluster import Cluster, why_no_cluster

LAST_STEP = 24


class Run:
    """It saves at every step, and every fourth save goes to shared storage."""

    def __init__(self, cluster, kind, count, shared, ranks_per_node=1, **variables):
        self.cluster, self.kind, self.shared = cluster, kind, shared
        self.ranks_per_node, self.variables = ranks_per_node, variables
        self._met = 0
        self.nodes = [cluster.new_node() for _ in range(count)]
        self.uncut = {line["step"]: line["loss"] for line in self._launch(LAST_STEP, "unsaved")}
        assert len(set(self.uncut.values())) == LAST_STEP

    def _launch(self, until, ending):
        report = self.cluster.folder / "report"
        report.write_text("")
        words = [
            "-m",
            "tests.trainers.programs.many_machines",
            f"--kind={self.kind}",
            f"--shared={self.shared}",
        ]
        words += [f"--report={report}", f"--until={until}", f"--ending={ending}"]
        codes, self.log = self.cluster.torchrun(
            self.nodes, self.ranks_per_node, *words, **self.variables
        )
        assert any(codes) == (ending not in ("close", "unsaved")), self.log
        return [json.loads(line) for line in report.read_text().splitlines()]

    def go_on(self, resumes_from, until, ending, tolerance=0):
        lines = self._launch(until, ending)
        assert lines[:1] == [{"resumed": resumes_from}], self.log
        losses = {line["step"]: line["loss"] for line in lines[1:]}
        expected = {step: self.uncut[step] for step in range((resumes_from or 0) + 1, until + 1)}
        assert losses == pytest.approx(expected, rel=tolerance, abs=0), self.log

    def replace(self, *numbers):
        for number in numbers or range(len(self.nodes)):
            self.nodes[number] = self.cluster.new_node()

    def lose_power(self):
        for node in self.nodes:
            node.lose_power()

    def meet(self, fault):
        """Each fault is a test of its own, which finds the run as the one before has left it."""
        for each in FAULTS[self._met : FAULTS.index(fault) + 1]:
            self._met += 1
            each(self)


def a_rank_is_killed_in_a_save(run):
    run.go_on(None, 3, "mid-save")
    run.go_on(2, 6, "mid-replica")


def a_node_is_lost_before_its_replica_has_arrived(run):
    run.replace(0)
    run.go_on(5, 7, "kill")


def all_lose_power_after_a_flush_and_come_back_in_another_order(run):
    for node in run.nodes:
        node.flush()
    run.nodes.reverse()
    run.lose_power()
    run.go_on(7, 10, "kill")


def all_lose_power_before_a_flush(run):
    run.lose_power()
    run.go_on(8, 11, "kill")


def a_rank_is_killed_between_saves(run):
    run.go_on(11, 14, "kill")


def the_job_moves_to_fresh_nodes(run):
    run.replace()
    run.go_on(12, 17, "close")


def the_job_moves_to_fewer_nodes(run):
    run.nodes.pop()
    run.go_on(17, LAST_STEP, "close", tolerance=1e-4)


FAULTS = [
    a_rank_is_killed_in_a_save,
    a_node_is_lost_before_its_replica_has_arrived,
    all_lose_power_after_a_flush_and_come_back_in_another_order,
    all_lose_power_before_a_flush,
    a_rank_is_killed_between_saves,
    the_job_moves_to_fresh_nodes,
    the_job_moves_to_fewer_nodes,
]


@contextlib.contextmanager
def new_run(folder, kind, count):
    if reason := why_no_cluster():
        pytest.skip(reason)
    with Cluster(folder) as cluster:
        yield Run(cluster, kind, count, folder / "shared")
