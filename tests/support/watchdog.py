"""A time limit for calls on a mount."""

import contextlib
import threading


@contextlib.contextmanager
def watchdog(mount, seconds=120):
    """Kills the daemon and its keeper when time is up: nothing else ends an unanswered call."""

    timer = threading.Timer(seconds, mount.strike)
    timer.daemon = True
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
