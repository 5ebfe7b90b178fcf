"""Nodes on one machine. Each has a network namespace, a disk, a RAM tier and a mount of its own."""

import contextlib
import ctypes
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.safety.devices import LoopDisk, why_no_loop_disk
from tests.safety.rounds import wipe
from tests.support.mounts import BIN, CHECKOUT, Mount, run

SWITCH = "10.0.0.254"


def why_no_cluster():
    if not os.access("/dev/fuse", os.R_OK | os.W_OK):
        return "/dev/fuse is not available"
    if not shutil.which("ip"):
        return "iproute2 is not installed"
    if run("unshare", "--net", "true", check=False).returncode != 0:
        return "network namespaces are not available"
    return why_no_loop_disk("ext4")


def _set_namespace(file):
    if ctypes.CDLL(None, use_errno=True).setns(file.fileno(), 0) != 0:
        raise OSError(ctypes.get_errno(), "setns")


class Host:
    def __init__(self, stack, name):
        self.name = f"tierfs-test-{os.getpid()}-{name}"
        run("ip", "netns", "add", self.name)
        stack.callback(run, "ip", "netns", "delete", self.name)
        self.ip("link set lo up")

    def ip(self, words):
        run("ip", "-n", self.name, *words.split())

    @contextlib.contextmanager
    def inside(self):
        """What this thread starts meanwhile runs on the host."""
        with open("/proc/thread-self/ns/net") as own, open(f"/run/netns/{self.name}") as its:
            _set_namespace(its)
            try:
                yield
            finally:
                _set_namespace(own)


class Node(Host):
    def __init__(self, stack, switch, number, folder):
        super().__init__(stack, number)
        self.address = f"10.0.0.{number}"
        switch.ip(f"link add port{number} type veth peer name eth0 netns {self.name}")
        switch.ip(f"link set port{number} master switch up")
        self.ip(f"address add {self.address}/24 dev eth0")
        self.ip("link set eth0 up")
        folder.mkdir()
        self.disk = stack.enter_context(LoopDisk(folder, "ext4"))
        self.path = self.disk.root / "local"
        self.path.mkdir()
        self.disk.sync()
        self.ramdir = Path(stack.enter_context(tempfile.TemporaryDirectory(dir="/dev/shm")))
        self._boot()
        stack.callback(lambda: self.mount.close())

    def _boot(self):
        self.mount = Mount(self.path, self.ramdir)
        with self.inside():
            self.mount.mount()

    def flush(self):
        with self.inside():
            self.mount.flush()

    def lose_power(self):
        self.disk.die()
        self.mount.close()
        wipe(self.ramdir)
        self.disk.restart()
        self._boot()


class Cluster(contextlib.ExitStack):
    """Its network has no way out."""

    def __init__(self, folder):
        super().__init__()
        self.folder, self._count, self._port = folder, 0, 29500

    def __enter__(self):
        self.switch = Host(self, "switch")
        self.switch.ip("link add switch type bridge")
        self.switch.ip(f"address add {SWITCH}/24 dev switch")
        self.switch.ip("link set switch up")
        return self

    def new_node(self):
        self._count += 1
        return Node(self, self.switch, self._count, self.folder / f"node-{self._count}")

    def torchrun(self, nodes, ranks_per_node, *words, **variables):
        """Returns once all the agents have ended, with their exit codes and what they printed."""
        self._port += 1
        paths = os.pathsep.join(map(str, [CHECKOUT, CHECKOUT / "cuda/python"]))
        variables |= {"GLOO_SOCKET_IFNAME": "eth0", "OMP_NUM_THREADS": "1", "PYTHONPATH": paths}
        variables["TIERFS_LIBRARY"] = str(BIN.parent / "lib/libtierfs.so")
        log = self.folder / f"torchrun-{self._port}.log"
        with contextlib.ExitStack() as stack, open(log, "w") as output:
            agents = []
            for number, node in enumerate(nodes):
                command = [sys.executable, "-m", "torch.distributed.run", f"--nnodes={len(nodes)}"]
                command += [f"--nproc-per-node={ranks_per_node}", f"--node-rank={number}"]
                command += [f"--master-addr={nodes[0].address}", f"--master-port={self._port}"]
                with node.inside():
                    agent = subprocess.Popen(
                        [*command, *map(str, words), f"--work={node.path}"],
                        env=os.environ | variables,
                        stdout=output,
                        stderr=output,
                    )
                agents.append(stack.enter_context(agent))
                stack.callback(agent.send_signal, signal.SIGTERM)  # It then ends its ranks.
            return [agent.wait(120) for agent in agents], log.read_text()
