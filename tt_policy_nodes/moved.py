"""Keeps the module paths and names of earlier releases importable. A package whose names have moved imports this.

`moved.txt` is the table of old to new, so that no file exists only to forward.
"""

from __future__ import annotations

import importlib
import pkgutil
import sys
from collections.abc import Sequence
from importlib.abc import Loader
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any

_PACKAGE = f"{__package__}."
_ROWS = (line.split() for line in Path(__file__).with_suffix(".txt").read_text().splitlines() if line[:1] not in "#")
TABLE = {_PACKAGE + old: _PACKAGE + new for old, new in _ROWS}
_MODULES = {old.partition(":")[0] for old in TABLE}


class _WithOldNames(ModuleType):
    def __getattr__(self, name: str) -> Any:
        if new := TABLE.get(f"{self.__name__}:{name}"):
            return pkgutil.resolve_name(new)
        raise AttributeError(f"module '{self.__name__}' has no attribute '{name}'")


class _StayingModule(SourceFileLoader):
    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return _WithOldNames(spec.name)


class _Importer(Loader):
    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name not in _MODULES:
            return None
        if name in TABLE or (spec := PathFinder.find_spec(name, path)) is None:
            return ModuleSpec(name, self)
        spec.loader = _StayingModule(name, str(spec.origin))
        return spec

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return _WithOldNames(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        new = vars(importlib.import_module(TABLE[module.__name__])) if module.__name__ in TABLE else {}
        own = {name for name in new if not name.startswith("__") and f"{module.__name__}:{name}" not in TABLE}
        vars(module).update({name: new[name] for name in own})


sys.meta_path.insert(0, _Importer())
