"""The user's own modules: importing them from the working directory, which is never put on `sys.path`."""

import os
import pickle
import pkgutil
import sys
from collections.abc import Iterable, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec
from pathlib import Path
from types import FrameType, ModuleType
from typing import Any

from attnrl.errors import UserError

# Tells job and worker processes where the command was started, since `hydra.job.chdir` moves them.
WORKING_DIRECTORY_VARIABLE = "ATTNRL_WORKING_DIRECTORY"

# These import the modules that a config or a pickle names.
_LOADER_MODULES = __name__, "pkgutil", "gymnasium.envs.registration", "hydra._internal.utils", "torch.serialization"


class _WorkingDirectoryFinder:
    """Serves only the loaders and the user's own code, so that no library's optional import finds a user's file."""

    def __init__(self) -> None:
        self.directories: set[Path] = set()
        self.run_directories: set[Path] = set()  # that have been opened, and are never searched

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if path is not None:  # a submodule, which its package finds
            return None
        importer = _get_importer_globals(sys._getframe(1))
        if importer.get("__name__") not in _LOADER_MODULES and is_library_file(importer.get("__file__")):
            return None
        directories = [path for path in self.directories if not any(map(path.is_relative_to, self.run_directories))]
        return PathFinder.find_spec(name, sorted(map(str, directories)))


_finder = _WorkingDirectoryFinder()


def _get_importer_globals(frame: FrameType | None) -> dict[str, Any]:
    while frame and frame.f_globals.get("__name__", "").startswith(("importlib", "_frozen_importlib")):
        frame = frame.f_back
    return frame.f_globals if frame else {}


def is_library_file(file: str | None) -> bool:
    """Return whether a module's `file` belongs to an installed package or to Python itself."""
    return not file or "site-packages" in Path(file).parts or Path(file).is_relative_to(Path(os.__file__).parent)


def get_working_directory() -> Path:
    """Return the directory in which the command was started."""
    return Path(os.environ.get(WORKING_DIRECTORY_VARIABLE, Path.cwd()))


def enable_working_directory_imports() -> None:
    """Let a config name modules in the working directory. Installed modules take precedence."""
    _finder.directories |= {Path.cwd(), get_working_directory()}
    if _finder not in sys.meta_path:
        sys.meta_path.append(_finder)


def import_subclass[Base](key: str, class_path: str | None, base_class: type[Base]) -> type[Base]:
    """Return the subclass of `base_class` at `class_path`, which is the value of the config's `key`."""
    enable_working_directory_imports()
    try:
        imported = pkgutil.resolve_name(str(class_path))
    except (ImportError, AttributeError, ValueError) as error:
        raise UserError(
            f"{key}={class_path} cannot be imported ({error}). "
            "Run from the directory that contains the module, or put that directory on PYTHONPATH."
        ) from None
    if not (isinstance(imported, type) and issubclass(imported, base_class)):
        raise UserError(f"{key}={class_path} must be a subclass of {base_class.__module__}.{base_class.__name__}.")
    return imported


def load_pickle(data: bytes) -> Any:
    """Unpickle `data` from a parent process, which may name classes in the working directory."""
    enable_working_directory_imports()
    return pickle.loads(data)


def validate_module_locations(module_names: Iterable[str], directory: Path) -> None:
    """Raise a `UserError` if one of a stored config's `module_names` came with the run `directory`.

    That is a module inside it, or a package that contains it. Modules on PYTHONPATH are the user's own choice.
    """
    enable_working_directory_imports()
    directory = directory.resolve()
    trusted = {Path(entry).resolve() for entry in os.environ.get("PYTHONPATH", "").split(os.pathsep) if entry}
    for name in module_names:
        package_name = name.partition(".")[0]
        if package_name == "__main__":  # the caller's script, which is not imported again
            continue
        if not package_name or not (spec := find_spec(package_name)):
            continue  # building the network or the environment reports it
        for location in spec.submodule_search_locations or ([spec.origin] if spec.has_location and spec.origin else []):
            path = Path(location).parent.resolve() / Path(location).name
            overlaps = path.is_relative_to(directory) or directory.is_relative_to(path.resolve())
            if overlaps and path.parent not in trusted:
                raise UserError(
                    f"The run in {directory} names {name}, and importing it would execute {path}, which came with "
                    f"the run. If you trust that code, put {path.parent} on PYTHONPATH."
                )
    _finder.run_directories.add(directory)
