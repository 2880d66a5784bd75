"""Points editable installs at this job's own copy of the working folder.

Python imports this module at startup, after it has read the `.pth` files.
"""

import contextlib
import glob
import importlib
import os
import re
import sys


def relocate(path: str) -> str:
    """Another batch's setup may have installed the project last, so any batch's folder counts."""
    origins = []
    if "STADO_SETUP_FOLDERS" in os.environ:
        origins.append(re.escape(os.environ["STADO_SETUP_FOLDERS"]) + "/[^/]+/folder/[^/]+/[^/]+")
    if "STADO_SOURCE_FOLDER" in os.environ:
        origins.append(re.escape(os.environ["STADO_SOURCE_FOLDER"]))
    for origin in origins:
        found = re.fullmatch(origin + "(/.*)?", path)
        if found and "site-packages" not in path:
            own = os.environ.get("STADO_JOB_FOLDER", "") + (found.group(1) or "")
            if os.path.exists(own) or os.path.exists(own + ".py"):
                return own
    return path


def relocate_editable_installs() -> None:
    sys.path[:] = map(relocate, sys.path)
    # Python skips an entry whose folder is gone, as that of a batch that has ended is.
    for folder in [path for path in sys.path if path.endswith("-packages")]:
        for name in glob.glob(os.path.join(glob.escape(folder), "*.pth")):
            with open(name, errors="replace") as file:
                for line in file.read().splitlines():
                    if relocate(line) != line and relocate(line) not in sys.path:
                        sys.path.append(relocate(line))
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
