"""`tierfs doctor` runs the hooks' archive as `tierfs run` would run a trainer.

It prints one JSON object, which says where this Python's hooks come from, and whether they and an
installed package can save straight into the mount of the file that is named. As with sitecustomize,
every Python must be able to run it.
"""

import importlib
import json
import sys
import warnings

_report = {"python": sys.executable, "version": sys.version.split()[0]}
if sys.version_info >= (3, 10):  # noqa: UP036
    import importlib.metadata
    import importlib.util

    warnings.simplefilter("error")
    _loaded = set(sys.modules)
    for _key, _name in ("built_in", "_tierfs"), ("package", "tierfs"):
        if _name in _loaded:
            _report.setdefault("hooks", _key)
        elif _key == "built_in":
            continue
        _spec = importlib.util.find_spec(_name)
        if _spec is None or _spec.origin is None:
            continue
        _report[_key] = _spec.origin.removesuffix("/__init__.py")
        try:
            # Each release has these calls, and they need no PyTorch.
            _library = importlib.import_module(_name + "._library")
            _save = _library.Save(sys.argv[1], _library.Format.ZIP)
            _save.add(b"sample", b"sample")
            _save.wait()
            _save.warn_if_slow()
            _save.close()
        except Exception as error:
            _report[_key + "_error"] = str(error)
    for _installed in importlib.metadata.distributions(name="tierfs"):
        _report.setdefault("package_version", _installed.version)
print(json.dumps(_report))
