"""The protocol of direct saves, spoken by hand so that a test can stop or err at any step."""

import json
import os
import socket
import zlib
from pathlib import Path

from tests.support.mounts import TIMEOUT


def _address_of(mount):
    device = mount.path.stat().st_dev
    prefix = f"@tierfs/{os.major(device)}:{os.minor(device)}/"
    words = Path("/proc/net/unix").read_text(errors="replace").split()
    name = max(word for word in words if word.startswith(prefix))
    return "\0" + name[1:]


class RawClient:
    def __init__(self, mount):
        self._socket = socket.socket(socket.AF_UNIX)
        self._socket.settimeout(TIMEOUT)
        self._socket.connect(_address_of(mount))
        self.files = []  # Those that came with the last reply.

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._close_files()
        self._socket.close()

    def _close_files(self):
        while self.files:
            os.close(self.files.pop())

    def send(self, line):
        """Returns the reply, or None if the daemon hangs up."""
        self._close_files()
        reply = b""
        try:
            self._socket.sendall(line + b"\n")
            while not reply.endswith(b"\n"):
                part, files, _, _ = socket.recv_fds(self._socket, 1 << 16, 16)
                self.files += files
                if not part:
                    return None
                reply += part
        except ConnectionError:
            return None
        return json.loads(reply)

    def ask(self, command, **fields):
        return self.send(json.dumps({"command": command, **fields}).encode())

    def fill(self, contents):
        """Reserves a slot and writes to it. Returns its number."""
        slot = self.ask("reserve", size=len(contents))["slot"]
        assert os.pwrite(self.files[0], contents, 0) == len(contents)
        return slot

    def offer(self, slot, contents, mode=0o644):
        """Returns the name to rename."""
        return self.ask("offer", slot=slot, crc32=zlib.crc32(contents), mode=mode)["name"]

    def commit(self, slot, contents, path):
        """`contents` gives the checksum, whatever the slot holds."""
        path.with_name(self.offer(slot, contents)).rename(path)
        assert self.ask("finish", slot=slot) == {}
