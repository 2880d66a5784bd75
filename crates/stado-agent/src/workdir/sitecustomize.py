"""Points editable installs at this job's own copy of the working folder.

Python imports this module at startup, after it has read the `.pth` files.
"""

import contextlib
import importlib
import os
import sys


def relocate(path: str) -> str:
    old, new = os.environ.get("STADO_SETUP_FOLDER"), os.environ.get("STADO_JOB_FOLDER")
    return path.replace(old, new, 1) if old and new else path


def relocate_editable_installs() -> None:
    sys.path[:] = map(relocate, sys.path)
    for name, module in list(sys.modules.items()):
        if name.startswith("__editable__"):
            mapping = getattr(module, "MAPPING", {})
            mapping.update({package: relocate(path) for package, path in mapping.items()})
            for paths in getattr(module, "NAMESPACES", {}).values():
                paths[:] = map(relocate, paths)


def import_shadowed_module() -> None:
    """Runs the `sitecustomize` that Python would have found without this one."""
    sys.path[:] = [path for path in sys.path if path != os.path.dirname(__file__)]
    this = sys.modules.pop(__name__)
    try:
        with contextlib.suppress(ImportError):
            importlib.import_module(__name__)
    finally:
        sys.modules.setdefault(__name__, this)


relocate_editable_installs()
import_shadowed_module()
