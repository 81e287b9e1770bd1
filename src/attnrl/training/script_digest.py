"""The digest of one class or function of `__main__`, which is independent of the rest of the script or notebook."""

import ast
import dis
import hashlib
import inspect
import textwrap
from collections.abc import Iterator
from functools import partial
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

# Caches a function's source on the function. cloudpickle copies it to processes that cannot read a notebook's cells.
_SOURCE_ATTRIBUTE = "__attnrl_source__"


class ScriptDigest:
    """Covers a definition's source and attributes, and the functions, classes and constants that it refers to."""

    def __init__(self, definition: object) -> None:
        self.module_names: set[str] = set()  # the other modules that it refers to
        self._visited_ids: set[int] = set()
        self.digest = hashlib.sha256(repr(self._describe_value(definition)).encode()).hexdigest()[:8]

    def _describe_value(self, value: Any) -> object:
        match value:
            case None | int() | float() | str() | bytes():
                return value
            case np.ndarray() | np.generic():
                return value.tolist()
            case tuple() | list():
                return [self._describe_value(item) for item in value]
            case set() | frozenset():
                return sorted(repr(self._describe_value(item)) for item in value)
            case dict():
                return self._describe_value(list(value.items()))
            case partial():
                return self._describe_value((value.func, value.args, value.keywords))
            case staticmethod() | classmethod():
                return self._describe_value(value.__func__)
            case property():
                return self._describe_value((value.fget, value.fset))
            case ModuleType():
                self.module_names.add(value.__name__)
                return value.__name__
            case type() | FunctionType():
                return self._describe_definition(inspect.unwrap(value))
        return self._describe_definition(type(value))

    def _describe_definition(self, definition: Any) -> object:
        if definition.__module__ != "__main__":
            self.module_names.add(definition.__module__ or "builtins")
            return definition.__name__
        if id(definition) in self._visited_ids:
            return definition.__name__
        self._visited_ids.add(id(definition))
        if isinstance(definition, type):
            attributes = {
                name: value
                for name, value in sorted(vars(definition).items())
                if not name.startswith(("__annotate", "_abc_")) and (inspect.isfunction(value) or name[:2] != "__")
            }
            return self._describe_value((definition.__bases__, attributes))
        referenced_globals = {
            name: definition.__globals__[name]
            for name in sorted(set(_get_global_names(definition.__code__)))
            if name in definition.__globals__ and not _is_mutable_state(name, definition.__globals__[name])
        }
        closure = [cell.cell_contents for cell in definition.__closure__ or ()]
        defaults = definition.__defaults__, definition.__kwdefaults__
        return _get_source(definition), self._describe_value((referenced_globals, closure, defaults))


def _is_mutable_state(name: str, value: object) -> bool:
    """A global container may be a log that changes during training. An upper-case name marks a constant."""
    return isinstance(value, list | dict | set | np.ndarray) and not name.isupper()


def _get_global_names(code: CodeType) -> Iterator[str]:
    yield from (instruction.argval for instruction in dis.get_instructions(code) if instruction.opname == "LOAD_GLOBAL")
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _get_global_names(constant)


def _get_source(function: FunctionType) -> str:
    """Return the source without comments and formatting, or the bytecode if there is none, as for generated code."""
    if _SOURCE_ATTRIBUTE not in vars(function):
        try:
            source = ast.unparse(ast.parse(textwrap.dedent(inspect.getsource(function))))
        except OSError, SyntaxError:
            source = repr(_describe_code(function.__code__))
        vars(function)[_SOURCE_ATTRIBUTE] = source
    return vars(function)[_SOURCE_ATTRIBUTE]


def _describe_code(code: CodeType) -> object:
    constants = [_describe_code(item) if isinstance(item, CodeType) else item for item in code.co_consts]
    return code.co_code, code.co_names, constants
