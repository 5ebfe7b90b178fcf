"""A time limit for calls on a mount."""

import contextlib
import signal
import threading


@contextlib.contextmanager
def watchdog(mount, seconds=120):
    """Kills the daemon when time is up: nothing else ends a call that it does not answer."""

    def bite():
        # The daemon may be gone, or never have started.
        with contextlib.suppress(OSError, TypeError):
            mount.signal(signal.SIGKILL)

    timer = threading.Timer(seconds, bite)
    timer.daemon = True
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
