"""Digests of the user's own modules, so that runs of different code can be distinguished."""

import ast
import hashlib
import pkgutil
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import asdict
from importlib.util import resolve_name
from itertools import accumulate
from pathlib import Path

from attnrl.config.schema import Config
from attnrl.config.user_code import get_class_paths, get_module_names
from attnrl.runtime.user_modules import enable_working_directory_imports, is_library_file
from attnrl.training.script_definitions import find_script_env_specs, get_main_attribute
from attnrl.training.script_digest import ScriptDigest

type Fingerprint = dict[str, str]  # by module name, or by `__main__.NAME`

_loaded_digests: dict[Path, str] = {}  # of each file when this process first read it


def compute_fingerprint(cfg: Config) -> Fingerprint:
    """Return the digests of the modules that `cfg` names and of those that they import, except other libraries.

    A class or function of `__main__` has its own digest, instead of that of the script.
    Comments and formatting do not count. The environment must have been built.
    """
    enable_working_directory_imports()
    settings = asdict(cfg)
    for class_path in get_class_paths(settings):
        with suppress(ImportError, AttributeError, ValueError):  # building the network reports it
            pkgutil.resolve_name(class_path)
    pending = get_module_names(settings)
    for env_spec in find_script_env_specs(cfg.env.id.rpartition(":")[2]):  # registered by any module
        entry_point = env_spec.entry_point
        module_name = entry_point.partition(":")[0] if isinstance(entry_point, str) else entry_point.__module__
        if module_name != "__main__":
            pending.append(module_name)
    named_packages = {name.partition(".")[0] for name in get_module_names(settings)}
    fingerprint: Fingerprint = {}
    for name, definition in _get_main_definitions(cfg, get_class_paths(settings)).items():
        script_digest = ScriptDigest(definition)
        fingerprint[f"__main__.{name}"] = script_digest.digest
        pending += script_digest.module_names
    while pending:
        for name in accumulate(pending.pop().split("."), lambda parent, child: f"{parent}.{child}"):
            if name not in fingerprint and (file := _get_source_file(name, named_packages)):
                tree = ast.parse(file.read_bytes())
                digest = hashlib.sha256(ast.unparse(tree).encode()).hexdigest()[:8]
                # After an edit this process still has the old code, while a new worker imports the new.
                loaded_digest = _loaded_digests.setdefault(file, digest)
                fingerprint[name] = digest if digest == loaded_digest else f"{loaded_digest}+{digest}"
                pending += _get_imported_names(tree, sys.modules[name].__package__)
    return dict(sorted(fingerprint.items()))


def get_edited_modules(stored: Mapping[str, str], current: Mapping[str, str]) -> list[str]:
    return [name for name, digest in current.items() if not stored.get(name, digest).endswith(digest)]


def merge_fingerprints(stored: Mapping[str, str], current: Mapping[str, str]) -> Fingerprint:
    """A run that was resumed on edited code has the digests of all versions, joined by `+`."""
    edited = {name: f"{stored[name]}+{current[name]}" for name in get_edited_modules(stored, current)}
    return {**current, **stored, **edited}


def _get_main_definitions(cfg: Config, class_paths: list[str]) -> dict[str, object]:
    """Return the classes and environment entry points of `cfg` that `__main__` defines, by name."""
    definitions: dict[str, object] = {}
    entry_points = [spec.entry_point for spec in find_script_env_specs(cfg.env.id)]
    for target in [*class_paths, *entry_points]:
        if getattr(target, "__module__", None) == "__main__":
            definitions[getattr(target, "__name__", cfg.env.id)] = target
        else:
            definitions |= get_main_attribute(target)
    return definitions


def _get_source_file(name: str, named_packages: set[str]) -> Path | None:
    file = Path(getattr(sys.modules.get(name), "__file__", None) or "")
    package_name = name.partition(".")[0]
    if file.suffix != ".py" or package_name in ("attnrl", "__main__") or not file.is_file():
        return None
    return file if package_name in named_packages or not is_library_file(str(file)) else None


def _get_imported_names(tree: ast.Module, package: str | None) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and (package or not node.level):
            module_name = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module_name}.{alias.name}" for alias in node.names)
