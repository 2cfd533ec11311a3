"""Pickles a space that was passed as a Python object, and detects changes to its code."""

import inspect
import sys
import sysconfig
from collections.abc import Iterator
from functools import partial
from types import CodeType, ModuleType
from typing import Any

import cloudpickle

PRIMITIVE_TYPES = (type(None), bool, int, float, str, bytes, range)
LIBRARY_DIRECTORIES = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))


def get_name(space: Any) -> str:
    while isinstance(space, partial):
        space = space.func
    return str(getattr(space, "__name__", type(space).__name__)).strip("<>")


def pickle_by_value(space: Any) -> bytes:
    """Embed the user's modules, so that the pickle loads where they cannot be imported."""
    modules = {
        inspect.getmodule(item) for item in _walk_objects(space, set()) if _is_user_defined(item)
    }
    user_modules = [each for each in modules if each and each.__name__ != "__main__"]
    for module in user_modules:
        cloudpickle.register_pickle_by_value(module)
    try:
        return bytes(cloudpickle.dumps(space))
    finally:
        for module in user_modules:
            cloudpickle.unregister_pickle_by_value(module)


def describe_code(space: Any) -> str:
    """Return text that changes with the code of `space`, or with what that code references."""
    return repr([_describe_object(item) for item in _walk_objects(space, set())])


def _describe_object(item: Any) -> object:
    if isinstance(item, PRIMITIVE_TYPES):
        return item
    if isinstance(item, CodeType):
        return item.co_code, item.co_names
    return getattr(item, "__name__", type(item).__name__)


def _walk_objects(value: Any, visited_ids: set[int]) -> Iterator[Any]:
    yield value
    if id(value) not in visited_ids and not isinstance(value, PRIMITIVE_TYPES):
        visited_ids.add(id(value))
        for reference in _list_references(value):
            yield from _walk_objects(reference, visited_ids)


def _list_references(value: Any) -> list[Any]:
    if isinstance(value, dict):
        return [*value, *value.values()]
    if isinstance(value, list | tuple):
        return list(value)
    if isinstance(value, partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, CodeType):
        return list(value.co_consts)
    if inspect.ismethod(value):
        return [value.__func__, value.__self__]
    if not _is_user_defined(value) or isinstance(value, ModuleType):
        return []
    if inspect.isfunction(value):
        code_objects = [
            item for item in _walk_objects(value.__code__, set()) if isinstance(item, CodeType)
        ]
        referenced_globals = [
            value.__globals__.get(name) for code in code_objects for name in code.co_names
        ]
        cells = [cell.cell_contents for cell in value.__closure__ or ()]
        return [
            value.__code__,
            value.__defaults__,
            value.__kwdefaults__,
            *cells,
            *referenced_globals,
        ]
    if inspect.isclass(value):
        members = [v for name, v in vars(value).items() if callable(v) or name[:2] != "__"]
        return [*members, *value.__bases__]
    return [type(value), getattr(value, "__dict__", None)]


def _is_user_defined(value: Any) -> bool:
    """Return whether `value` comes from a script, a notebook or a module that is not installed."""
    name = getattr(value, "__module__", None) or "builtins"
    file = getattr(sys.modules.get(name), "__file__", None)
    return name == "__main__" or bool(file and not file.startswith(LIBRARY_DIRECTORIES))
