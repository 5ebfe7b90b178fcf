"""Follows a flush from outside, by the changes that it makes beneath the mount."""

import ctypes
import os
import struct

MOVED_FROM, MOVED_TO, CREATE, DELETE = 0x40, 0x80, 0x100, 0x200
EVENT = struct.Struct("iIII")


class FlushWatch:
    """Counts a flush's steps with inotify, which still tells of them when the disk is dead."""

    def __init__(self, bare):
        libc = ctypes.CDLL(None, use_errno=True)
        self._fd = self._checked(libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC))
        self._stage, self._own = (
            self._checked(
                libc.inotify_add_watch(
                    self._fd, bytes(bare / folder), MOVED_FROM | MOVED_TO | CREATE | DELETE
                )
            )
            for folder in (".tierfs/stage", ".tierfs")
        )
        self._present = set()
        self.steps = 0

    @staticmethod
    def _checked(result):
        if result < 0:
            raise OSError(ctypes.get_errno(), "cannot use inotify")
        return result

    def fileno(self):
        return self._fd

    def close(self):
        os.close(self._fd)

    def catch_up(self):
        try:
            events = os.read(self._fd, 1 << 16)
        except BlockingIOError:
            return
        while events:
            watch, mask, _, length = EVENT.unpack_from(events)
            name = events[EVENT.size : EVENT.size + length].rstrip(b"\0")
            events = events[EVENT.size + length :]
            if watch == self._stage or name == b"intent":
                self.steps += 1
                change = self._present.add if mask & (CREATE | MOVED_TO) else self._present.discard
                change((watch, name))

    @property
    def flushing(self):
        return bool(self._present)

    @property
    def renaming(self):
        return (self._own, b"intent") in self._present
