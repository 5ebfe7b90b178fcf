"""Python runs this as it starts, because `tierfs run` has put its archive on PYTHONPATH.

It turns the hooks on, takes the archive off sys.path, and makes way for the user's own
sitecustomize. Every Python must be able to run it, 2.7 included.
"""

import os
import sys

_this = sys.modules[__name__]  # Python 2 clears a module that nothing refers to.
_archive = os.path.dirname(__file__)
_INTERFACE = 1

if sys.version_info >= (3, 10) and os.environ.get("TIERFS_HOOKS"):  # noqa: UP036
    try:
        _installed = [
            folder
            for finder in sys.meta_path
            for spec in [hasattr(finder, "find_spec") and finder.find_spec("tierfs", None)]
            for folder in (spec and spec.submodule_search_locations) or ()
        ]
        _fits = (
            _installed
            and os.path.isfile(os.path.join(_installed[0], "_hooks", "__init__.py"))
            and __import__("tierfs._hooks")._hooks.INTERFACE == _INTERFACE
        )
        __import__("tierfs" if _fits else "_tierfs").patch()
    except Exception as error:
        sys.stderr.write("tierfs: this Python runs without hooks: " + repr(error) + "\n")

sys.path[:] = [entry for entry in sys.path if entry != _archive]
del sys.modules[__name__]
__import__(__name__)  # If there is none, Python passes over the ImportError, as it would have.
