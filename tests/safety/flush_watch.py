"""Follows a flush or a move from outside, by the changes that it makes beneath the mount."""

import ctypes
import fnmatch
import os
import struct

MOVED_FROM, MOVED_TO, CREATE, DELETE = 0x40, 0x80, 0x100, 0x200
EVENT = struct.Struct("iIII")


class Watch:
    """Counts the names that come and go, with inotify, which still tells of them when the disk is
    dead. `patterns` are a folder and a glob each, for the names that some work uses meanwhile."""

    def __init__(self, *patterns):
        libc = ctypes.CDLL(None, use_errno=True)
        self._fd = self._checked(libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC))
        events = MOVED_FROM | MOVED_TO | CREATE | DELETE
        self._globs = {
            self._checked(libc.inotify_add_watch(self._fd, bytes(path.parent), events)): path.name
            for path in patterns
        }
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
            name = events[EVENT.size : EVENT.size + length].rstrip(b"\0").decode()
            events = events[EVENT.size + length :]
            if fnmatch.fnmatchcase(name, self._globs[watch]):
                self.steps += 1
                change = self._present.add if mask & (CREATE | MOVED_TO) else self._present.discard
                change((watch, name))

    @property
    def busy(self):
        return bool(self._present)


class FlushWatch(Watch):
    """A mirror is updated by the same steps as the main disk."""

    def __init__(self, bare):
        super().__init__(bare / ".tierfs/stage/*", bare / ".tierfs/intent")

    @property
    def renaming(self):
        return any(name == "intent" for _, name in self._present)
