"""What the text of a table's column means: numbers, flags, categories or times."""

from typing import NamedTuple

from raylearn.core.errors import SettingError
from raylearn.logs.columns import Column
from raylearn.logs.files import TableFiles

MOST_CATEGORIES = 4096
_MOST_CHOICES = 64
_FLOAT32_STEPS = 1e4  # a spread of less than this share of a number's size would lose too many digits
_FLAGS = "WHEN 'true' THEN 1 WHEN 'yes' THEN 1 WHEN 'false' THEN 0 WHEN 'no' THEN 0"
_DAY_FIRST = "['%d.%m.%Y %H:%M:%S', '%d.%m.%Y %H:%M', '%d.%m.%Y']"


class Reading(NamedTuple):
    column: Column
    expression: str
    """SQL that gives the column's number, or null."""


class ColumnReader:
    """`text` is the column's name in the table `raw`, and `key` the setting that names it."""

    def __init__(self, files: TableFiles, name: str, text: str, key: str) -> None:
        self._files = files
        self._name = name
        self._text = text
        self._key = key
        self._number = f"coalesce(TRY_CAST(replace({text}, ',', '.') AS DOUBLE), CASE lower({text}) {_FLAGS} END)"
        self._texts, self._numbers, commas, self._low, self._high, self._is_whole = files.one(
            f"SELECT count(text), count(number), count(*) FILTER (contains(text, ',')), min(finite), max(finite), "
            f"bool_and(finite = round(finite)) FROM (SELECT *, CASE WHEN isfinite(number) THEN number END AS finite "
            f"FROM (SELECT {text} AS text, {self._number} AS number FROM raw))"
        )
        if not self._texts:
            raise SettingError(key, f"the column {name!r} is empty")
        if commas and self._numbers == self._texts:
            self._require_decimal_commas()

    def as_observation(self, is_category: bool) -> Reading:
        if is_category or not self._numbers:
            return self._as_category()
        return self.as_number("; if its values are labels, name it in logs.categories")

    @property
    def may_be_choice(self) -> bool:
        """Whether it is text, or a few whole numbers."""
        if self._numbers == self._texts:
            return bool(self._is_whole and self._high - self._low < _MOST_CHOICES)
        return not self._numbers

    def as_number(self, hint: str = "") -> Reading:
        if self._numbers < self._texts:
            self._refuse(f"{self._number} IS NULL", f"which is not a number{hint}")
        if self._low is None:
            raise SettingError(self._key, f"the column {self._name!r} has no finite number")
        needs_float64 = 0 < _FLOAT32_STEPS * (self._high - self._low) < max(-self._low, self._high)
        return Reading(Column(self._name, self._low, self._high, needs_float64=needs_float64), self._number)

    def as_flag(self) -> str:
        self._refuse(f"coalesce({self._number}, 2) NOT IN (0, 1)", "which is neither true nor false")
        return f"coalesce({self._number}, 0)"

    def as_time(self) -> str:
        """A date becomes its seconds."""
        if self._numbers == self._texts:
            return self._number
        text = self._text
        seconds = f"coalesce(epoch(TRY_CAST({text} AS TIMESTAMPTZ)), epoch(try_strptime({text}, {_DAY_FIRST})))"
        self._refuse(f"{seconds} IS NULL", "which is not a time like 2024-12-31 23:59:00 or 31.12.2024 23:59")
        return seconds

    def as_identity(self) -> str:
        """Something to sort and group by."""
        return self._number if self._numbers == self._texts else f"lower({self._text})"

    def _as_category(self) -> Reading:
        is_numeric = self._numbers == self._texts
        if is_numeric and self._is_whole and self._high - self._low < MOST_CATEGORIES:
            return Reading(Column(self._name, self._low, self._high, is_category=True), self._number)
        identity = self.as_identity()
        label = identity if is_numeric else f"mode({self._text} ORDER BY {self._text})"
        database, table = self._files.database, f"labels_{self._text}"
        database.execute(
            f"CREATE OR REPLACE TABLE {table} AS SELECT identity, label, row_number() OVER (ORDER BY identity) - 1 AS "
            f"code FROM (SELECT {identity} AS identity, {label} AS label FROM raw WHERE {self._text} IS NOT NULL "
            f"GROUP BY 1)"
        )
        found = database.execute(f"SELECT label FROM {table} ORDER BY code LIMIT {MOST_CATEGORIES + 1}").fetchall()
        labels = [label for (label,) in found]
        if len(labels) > MOST_CATEGORIES:
            cause = f"has over {MOST_CATEGORIES:,} labels, such as {labels[0]!r:.60}, which is too many for a category"
            raise SettingError(self._key, f"the column {self._name!r} {cause}")
        if not is_numeric and not self._numbers and all(label[0].isdigit() for label in labels) and len(labels) > 20:
            self._refuse("true", "which is not a number")  # they have a unit, or a mark between their thousands
        column = Column(self._name, 0, len(labels) - 1, is_category=True, labels=labels)
        return Reading(column, f"(SELECT code FROM {table} WHERE identity = {identity})")

    def _require_decimal_commas(self) -> None:
        """A comma might also stand between thousands."""
        text = self._text
        has_point, could_be_thousands, has_plain = self._files.one(
            f"SELECT bool_or(contains({text}, '.')), "
            f"bool_and(regexp_full_match({text}, '[-+]?[1-9]\\d{{0,2}},\\d{{3}}')) FILTER (contains({text}, ',')), "
            f"bool_or(NOT contains({text}, ',')) FROM raw"
        )
        if has_point or (could_be_thousands and has_plain):
            cause = "and other rows leave it open whether that comma is a decimal one; write all numbers with a point"
            self._refuse(f"contains({text}, ',')", cause)

    def _refuse(self, condition: str, cause: str) -> None:
        if found := self._files.first_where(f"{self._text} IS NOT NULL AND {condition}", self._text):
            raise SettingError(self._key, f"the column {self._name!r} has {found}, {cause}")
