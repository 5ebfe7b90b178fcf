"""Forked children, which have torch without the seconds that importing it takes."""

import contextlib
import faulthandler
import multiprocessing
import resource

import torch

from tests.support.mounts import TIMEOUT

FORK = multiprocessing.get_context("fork")


def _main(work, arguments):
    # OpenMP's threads stay behind in the parent. Some children are meant to crash.
    torch.set_num_threads(1)
    faulthandler.disable()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    work(*arguments)


@contextlib.contextmanager
def forked(work, *arguments):
    """The child cannot use a GPU. It is killed at the end if it still runs."""
    child = FORK.Process(target=_main, args=(work, arguments))
    child.start()
    try:
        yield child
    finally:
        child.kill()
        child.join(TIMEOUT)


def exit_code(child):
    """0 if its work raised nothing, and minus the signal if one killed it."""
    child.join(TIMEOUT)
    return child.exitcode


def in_child(work, *arguments):
    with forked(work, *arguments) as child:
        return exit_code(child)
