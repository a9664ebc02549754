"""Recognizes experiments that run only tdx's unmodified code, which need not be traced again."""

import dataclasses
import itertools
import operator
import sys
from collections.abc import Iterator, Mapping, ValuesView
from typing import Any

import numpy as np

_PLAIN_TYPES = bool, int, float, str, type(None), np.generic


def _is_library_module(name: str) -> bool:
    return f"{name}.".startswith("tdx.") and not name.startswith("tdx.experiments")


def has_only_builtin_code(node: Any) -> bool:
    """Return whether every class in `node` is tdx's, and it holds no function or other object.

    `node` is an experiment whose arrays have been replaced by their shapes.
    """
    if isinstance(node, _PLAIN_TYPES) or type(node).__name__ == "ShapeDtypeStruct":
        return True
    if type(node) not in (tuple, list, dict) and not _is_library_module(type(node).__module__):
        return False
    if dataclasses.is_dataclass(node):
        return all(has_only_builtin_code(getattr(node, f.name)) for f in dataclasses.fields(node))
    items = node.values() if isinstance(node, Mapping) else node
    return isinstance(node, tuple | list | Mapping) and all(map(has_only_builtin_code, items))


class NamespaceVersion:
    """A counter that changes when a global or a class attribute of tdx is rebound."""

    def __init__(self) -> None:
        self._snapshot: tuple[list[ValuesView[Any]], list[Any]] = ([], [])
        self._version = 0

    def get_version(self) -> int:
        # Importing a module binds it in its package, so the known namespaces show that too.
        views, expected_objects = self._snapshot
        objects = list(itertools.chain.from_iterable(views))
        has_same_length = len(objects) == len(expected_objects)
        if not (views and has_same_length and all(map(operator.is_, objects, expected_objects))):
            views = list(_iterate_namespace_views())
            self._snapshot = views, list(itertools.chain.from_iterable(views))
            self._version += 1
        return self._version


def _iterate_namespace_views() -> Iterator[ValuesView[Any]]:
    """Yield a live view of the values of each module and class of tdx."""
    for name, module in sys.modules.copy().items():
        if _is_library_module(name):
            yield vars(module).values()
            for value in list(vars(module).values()):
                if type(value) is type and value.__module__ == name:
                    yield vars(value).values()
