"""Puts a function in the place of another library's."""

import functools
import inspect
import re
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

Function = Callable[..., Any]

# Of the libraries whose files the hooks write: the first and the last release that they know.
_KNOWN = {
    "torch": ((2, 1), (2, 14)),
    "safetensors": ((0, 4), (0, 8)),
    "lightning": ((2, 0), (2, 6)),
    "lightning_fabric": ((2, 0), (2, 6)),
}

_wrappers: dict[int, Function] = {}  # By the id of the original, which each keeps alive.


def release_of(package: str) -> tuple[int, ...]:
    """Of one that has been imported."""
    return tuple(map(int, re.findall(r"\d+", sys.modules[package].__version__)[:2]))


def unknown_release(package: str) -> str | None:
    """Why the hooks must leave the saves of a package alone, if they must."""
    first, last = _KNOWN[package]
    if first <= release_of(package) <= last:
        return None
    return f"the hooks do not know {package} {sys.modules[package].__version__}"


def replace(owner: object, name: str, wrapper: Function) -> Function:
    original = getattr(owner, name)
    functools.update_wrapper(wrapper, original)
    wrapper.__signature__ = inspect.signature(original)  # type: ignore[attr-defined]
    if isinstance(owner, ModuleType):
        # A direct save would leave out whatever the program's own function does.
        home = getattr(original, "__globals__", {}).get("__name__", "")
        if home.partition(".")[0] != owner.__name__.partition(".")[0]:
            raise LookupError(f"the program has replaced {name}")
        # Pickle finds a function by its module, and refuses one that is not there.
        wrapper.__module__ = owner.__name__
    setattr(owner, name, wrapper)
    _wrappers[id(original)] = wrapper
    return wrapper


def wrap(owner: object, name: str, around: Function) -> Function:
    """From now on, a call goes to `around`, with the original before the caller's arguments."""
    original = getattr(owner, name)

    def wrapper(*args: Any, **kwargs: Any) -> Any:
        return around(original, *args, **kwargs)

    return replace(owner, name, wrapper)


def rebind() -> None:
    """Reaches the names that modules have imported already, as by `from torch import save`."""
    for module in list(sys.modules.values()):
        if not issubclass(type(module), ModuleType):
            continue
        names = object.__getattribute__(module, "__dict__")  # A lazy module stays unloaded.
        for name, value in list(names.items()):
            if wrapper := _wrappers.get(id(value)):
                names[name] = wrapper
