"""Keeping compiled loops on disk, so that they are never older than their sources.

A loop's machine code holds the loops that it calls and the constants that it reads, while numba's own cache notices
edits only to the loop's own file.
"""

import hashlib
import pickle
import re
import uuid
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numba
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys
from numba.core.serialize import dumps

_ROOT = Path(__file__).parents[2]
_IMPORT = re.compile(r"^\s*from (raylearn[\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


class _SourceFile(NamedTuple):
    digest: str
    imports: list[Path]
    """The files of raylearn that it imports."""


@cache
def _read(source: Path) -> _SourceFile:
    content = source.read_bytes()
    modules = []
    for package, names in _IMPORT.findall(content.decode()):
        modules += [package, *(f"{package}.{name}" for name in re.findall(r"\w+", names))]
    paths = (_ROOT / f"{module.replace('.', '/')}.py" for module in modules)
    return _SourceFile(_digest(content), [path for path in paths if path.is_file()])


@cache
def sources_digest(source: Path) -> str:
    """A digest of the file and of all that it imports from raylearn, however indirectly."""
    sources = [source]
    for each in sources:  # the list grows as imports are found
        sources += [imported for imported in _read(each).imports if imported not in sources]
    return _digest(" ".join([numba.__version__, *(_read(each).digest for each in sources)]).encode())


class _Files:
    """Keeps a file for each signature and CPU, with no index, so that processes which compile at once cannot mix them
    up. If a file cannot be read or written, the loop is compiled again."""

    def __init__(self, folder: Path, name: str, sources: str) -> None:
        self._folder = folder
        self._name = name
        self._sources = sources

    def _path(self, key: object) -> Path:
        return self._folder / f"{self._name}.{self._sources}.{_digest(repr(key).encode())}.nbc"

    def load(self, key: object) -> object:
        with suppress(OSError, EOFError, pickle.UnpicklingError):
            return pickle.loads(self._path(key).read_bytes())
        return None

    def save(self, key: object, compiled: object) -> None:
        for path in self._folder.iterdir():
            if path.name.startswith(f"{self._name}.") and self._sources not in path.name:
                path.unlink(missing_ok=True)
        partial = self._folder / f"{uuid.uuid4().hex}.partial"
        try:
            partial.write_bytes(dumps(compiled))
            partial.replace(self._path(key))
        finally:
            partial.unlink(missing_ok=True)


class KernelCache(FunctionCache):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        name = re.sub(r"-\d+\.py", ".py", self._impl.filename_base)  # without its line number
        self._cache_file = _Files(Path(self.cache_path), name, sources_digest(Path(function.__code__.co_filename)))

    def load_overload(self, signature: object, context: object) -> object:
        """numba would first import all that it can compile, which takes half a second in every actor."""
        rtsys.initialize(context)
        return self._load_overload(signature, context)

    def save_overload(self, signature: object, compiled: object) -> None:
        with suppress(OSError):
            super().save_overload(signature, compiled)
