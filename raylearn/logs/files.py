"""Loading the named columns of a table's files into DuckDB, as text, so that any fault can be told with its row."""

import json
import shlex
import tempfile
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import PurePosixPath
from typing import TYPE_CHECKING, Any

import fsspec

from raylearn.core.errors import InputError, SettingError, describe, import_extra, suggest
from raylearn.core.privacy import without_credentials
from raylearn.logs.columns import folded
from raylearn.logs.settings import Frame

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection, DuckDBPyRelation

_PARQUET = (".parquet", ".pq")
_TABLES = (*_PARQUET, ".csv", ".tsv", ".csv.gz", ".tsv.gz")
_MISSING = "('', 'na', 'n/a', '#n/a', 'nan', 'null')"
_MEMORY_LIMIT = "1GB"  # beyond which DuckDB keeps its tables on the disk


class TableFiles:
    """`load` fills the table `raw`, which has `file`, `place`, and the columns `c0`, `c1` and so on."""

    def __init__(self, source: str | Frame) -> None:
        self._duckdb = import_extra("duckdb", "logs", "Reading a table")
        folder = tempfile.TemporaryDirectory(prefix="raylearn-log-", ignore_cleanup_errors=True)
        settings = {"temp_directory": folder.name, "memory_limit": _MEMORY_LIMIT, "autoinstall_known_extensions": False}
        self.database: DuckDBPyConnection = self._duckdb.connect(config=settings)
        self.database.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
        weakref.finalize(self, folder.cleanup)
        self._source = source
        self.name = "the DataFrame"
        self._paths = [self.name]
        if not isinstance(source, Frame):
            self.name = PurePosixPath(without_credentials(source)).name
            self._paths = self._find(source)

    def _find(self, source: str) -> list[str]:
        with self._blaming(self.name):
            system, path = fsspec.core.url_to_fs(source)
            if system.isdir(path):
                paths = [each for each in system.find(path) if each.lower().endswith(_TABLES)]
            elif system.exists(path):
                paths = [path]
            else:
                paths = system.glob(path)
        if not paths:
            raise SettingError("logs.source", f"there is no CSV or Parquet file at {without_credentials(source)}")
        if "://" not in source or source.startswith("file://"):
            return sorted(paths)
        self.database.register_filesystem(system)
        return sorted(map(system.unstrip_protocol, paths))

    def require_named_columns(self, missing_keys: Sequence[str]) -> None:
        if not missing_keys:
            return
        with self._blaming(self.name):
            names = self._open(self._paths[0]).columns
        columns = ", ".join(name if name.isidentifier() else json.dumps(name, ensure_ascii=False) for name in names)
        source = "SOURCE" if isinstance(self._source, Frame) else shlex.quote(without_credentials(self._source))
        line = f"--logs {source} 'logs.observation=[A,B]' 'logs.action=C' 'logs.reward=D'"
        line += "\nAdd logs.episode and logs.time if there are such columns."
        cause = f"is required. {self.name} has the columns {columns:.1000}. Put them, with any quotes, into this line:"
        raise SettingError(f"logs.{missing_keys[0]}", f"{cause}\n  python -m raylearn.train {line}")

    def load(self, keys_by_column: dict[str, str]) -> None:
        """Takes each column's name, with the key that names it. Rows in which all of them are empty are left out."""
        names = [f"c{number}" for number in range(len(keys_by_column))]
        self.database.execute(f"CREATE TABLE raw (file INTEGER, place BIGINT, {' VARCHAR, '.join(names)} VARCHAR)")
        for number, path in enumerate(self._paths):
            file_name = self._file_name(number)
            with self._blaming(file_name):
                table = self._open(path)
                found = [_found(name, table.columns, key, file_name) for name, key in keys_by_column.items()]
                texts = ", ".join(f"{_text_of(own)} AS {name}" for own, name in zip(found, names))
                rows = table.project(f"{number} AS file, row_number() OVER () AS place, {texts}")
                rows.filter(f"coalesce({', '.join(names)}) IS NOT NULL").insert_into("raw")

    def first_where(self, condition: str, column: str) -> str | None:
        """Says which value is the first to meet the condition, and where it is."""
        found = self.one(f"SELECT {column}, file, place FROM raw WHERE {condition} ORDER BY file, place LIMIT 1")
        if found is None:
            return None
        return f"{found[0]!r:.60} in {self.row_in_words(found[1], found[2])}"

    def row_in_words(self, file: int, place: int) -> str:
        return f"row {place:,} below the header of {self._file_name(file)}"

    def one(self, query: str) -> Any:
        return self.database.execute(query).fetchone()

    def _file_name(self, number: int) -> str:
        return PurePosixPath(self._paths[number]).name

    def _open(self, path: str) -> "DuckDBPyRelation":
        if isinstance(self._source, Frame):
            self.database.register("frame", self._source.table)
            return self.database.view("frame")
        if path.lower().endswith(_PARQUET):
            return self.database.read_parquet(path)
        return self.database.read_csv(path, header=True, all_varchar=True)

    @contextmanager
    def _blaming(self, name: str) -> Iterator[None]:
        try:
            yield
        except InputError:
            raise
        except (self._duckdb.Error, OSError, ImportError, ValueError) as error:
            cause = " ".join(describe(error).partition("Possible fixes")[0].split())
            raise SettingError("logs.source", f"cannot read {name}: {cause:.500}") from None


def _found(name: str, columns: Sequence[str], key: str, file_name: str) -> str:
    if name in columns:
        return name
    for column in columns:
        if folded(column) == folded(name):
            return column
    hint = suggest(name, columns) or f"; it has {', '.join(columns):.500}"
    raise SettingError(key, f"{file_name} has no column {name!r}{hint}")


def _text_of(column: str) -> str:
    identifier = '"' + column.replace('"', '""') + '"'
    text = f"trim({identifier}::VARCHAR)"
    return f"CASE WHEN lower({text}) NOT IN {_MISSING} THEN {text} END"
