"""One run under torchrun that meets one fault after another, and must train as if it met none."""

import json

import pytest

LAST_STEP = 24


class Run:
    """It saves at every step, and every fourth save goes to shared storage."""

    def __init__(self, cluster, kind, count, shared, ranks_per_node=1, **variables):
        self.cluster, self.kind, self.shared = cluster, kind, shared
        self.ranks_per_node, self.variables = ranks_per_node, variables
        self.nodes = [cluster.new_node() for _ in range(count)]
        self.uncut = {line["step"]: line["loss"] for line in self._launch(LAST_STEP, "unsaved")}
        assert len(set(self.uncut.values())) == LAST_STEP

    def _launch(self, until, ending):
        report = self.cluster.folder / "report"
        report.write_text("")
        words = ["-m", "tests.distributed.train", f"--kind={self.kind}", f"--shared={self.shared}"]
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

    def flush(self):
        for node in self.nodes:
            node.flush()

    def lose_power(self):
        for node in self.nodes:
            node.lose_power()


def meet_every_fault(run):
    run.go_on(None, 3, "mid-save")
    run.go_on(2, 6, "mid-replica")
    run.replace(0)  # It has lost its RAM and its disk.
    run.go_on(5, 7, "kill")
    run.flush()
    run.nodes.reverse()
    run.lose_power()  # The disks are ahead of shared storage.
    run.go_on(7, 10, "kill")
    run.lose_power()  # They are behind it.
    run.go_on(8, 14, "kill")
    run.replace()
    run.go_on(12, 17, "close")
    run.nodes.pop()
    run.go_on(17, LAST_STEP, "close", tolerance=1e-4)
