"""A table as a log: its rows in order, and which of them follow each other."""

from collections.abc import Sequence

import numpy as np

from raylearn.core.errors import InputError, SettingError
from raylearn.core.logging import number
from raylearn.logs.columns import Column, Columns, folded, in_space
from raylearn.logs.files import TableFiles
from raylearn.logs.log import Course, Log, LoggedSteps
from raylearn.logs.settings import LogSettings
from raylearn.logs.values import ColumnReader, Reading
from raylearn.spaces.structure import HasSpaces

_GAP_SHARE = 1.5  # of the median time between rows


class TableLog(Log):
    """DuckDB holds the rows, in the table `sorted`, and only a few flags of each are in this process's memory."""

    columns: Columns

    def __init__(self, settings: LogSettings) -> None:
        self._settings = settings
        self._files = files = TableFiles(settings.source)
        self.name = files.name
        files.require_named_columns([key for key in ("observation", "action", "reward") if not getattr(settings, key)])
        keys = _keys_by_column(settings)
        files.load(keys)
        readers = {name: ColumnReader(files, name, f"c{place}", key) for place, (name, key) in enumerate(keys.items())}
        categories = set(map(folded, settings.categories))
        observation = [readers[name].as_observation(folded(name) in categories) for name in settings.observation]
        are_choices = all(readers[name].may_be_choice or folded(name) in categories for name in settings.action)
        action = [readers[name].as_observation(are_choices or folded(name) in categories) for name in settings.action]
        _require_one_kind(action)
        self.columns = Columns([own.column for own in observation], [own.column for own in action])
        self.observation_space = self.columns.observation_space
        self.action_space = self.columns.action_space
        self._sort(readers, [*observation, *action, readers[str(settings.reward)].as_number()])
        self._left_out: dict[str, int] = {}
        super().__init__(self._find_course())

    def in_words(self) -> list[str]:
        lines = super().in_words()
        lines.append(f"Observation: {', '.join(map(_column_in_words, self.columns.observation))}.")
        lines.append(f"Action: {', '.join(map(_column_in_words, self.columns.action))}.")
        if causes := [f"{count:,} {cause}" for cause, count in self._left_out.items() if count]:
            lines.append(f"Rows that are no step: {', '.join(causes)}.")
        return lines

    def _sort(self, readers: dict[str, ColumnReader], readings: Sequence[Reading]) -> None:
        """Without times, nothing shows that one file follows another."""
        settings = self._settings
        episode, time, terminated, file = "0", "0", "0", "file"
        if settings.episode:
            episode = readers[settings.episode].as_identity()
        if settings.time:
            time, file = readers[settings.time].as_time(), "0"
        if settings.terminated:
            terminated = readers[settings.terminated].as_flag()
        values = ", ".join(f"coalesce({own.expression}, 'nan'::DOUBLE) AS v{n}" for n, own in enumerate(readings))
        self._files.database.execute(
            f"CREATE TABLE sorted AS SELECT {file} AS series, {episode} AS episode, ({time})::DOUBLE AS moment, "
            f"{terminated} = 1 AS terminated, file, place, {values} FROM raw ORDER BY series, episode, moment, file, "
            f"place; DROP TABLE raw"
        )
        for key, column in (("episode", "episode"), ("time", "moment")):
            # Without it the row's place is unknown, and the rows around it would be taken for neighbours.
            if found := self._files.one(f"SELECT file, place FROM sorted WHERE {column} IS NULL LIMIT 1"):
                cause = f"the column {getattr(settings, key)!r} is empty in {self._files.row_in_words(*found)}"
                raise SettingError(f"logs.{key}", cause)

    def _find_course(self) -> Course:
        settings = self._settings
        observed = len(self.columns.observation)
        are_finite = [f"isfinite(v{place})" for place in range(observed + len(self.columns.action) + 1)]
        episodes = self._fetch("hash(series, episode)")
        has_observation = self._fetch(" AND ".join(are_finite[:observed]))
        is_complete = self._fetch(" AND ".join(are_finite))
        terminated = self._fetch("terminated")
        is_last = np.append(episodes[1:] != episodes[:-1], True) | terminated
        if settings.episode and not settings.terminated:
            terminated = is_last & is_complete
        is_before_gap = np.zeros_like(is_last)
        if settings.time:
            is_before_gap = self._gaps(is_last)
        has_next = ~is_last & ~is_before_gap & np.append(has_observation[1:], False)
        is_step = is_complete & (terminated | has_next)
        self._left_out = {
            "at the end of an episode": int((~is_step & is_last).sum()),
            "before a gap in time": int((~is_step & is_before_gap).sum()),
            "with a missing value, or before one": int((~is_step & ~is_last & ~is_before_gap).sum()),
        }
        return Course(is_step, terminated, begins_episode=np.append(True, is_last[:-1]))

    def _gaps(self, is_last: np.ndarray) -> np.ndarray:
        waits = np.append(np.diff(self._fetch("moment")), 0)
        is_repeated = ~is_last & (waits == 0)
        if is_repeated.any():
            found = self._files.one(f"SELECT file, place FROM sorted WHERE rowid = {is_repeated.argmax() + 1}")
            cause = f"{self._files.row_in_words(*found)} has the same {self._settings.time!r} as an earlier row"
            raise SettingError("logs.time", f"{cause}; remove one, or tell their episodes apart with logs.episode")
        if is_last.all():
            return ~is_last
        return ~is_last & (waits > (self._settings.longest_gap or _GAP_SHARE * np.median(waits[~is_last])))

    def _fetch(self, expression: str) -> np.ndarray:
        return np.asarray(self._files.database.execute(f"SELECT {expression} AS own FROM sorted").fetchnumpy()["own"])

    def _read(self, rows: np.ndarray, env: HasSpaces) -> LoggedSteps:
        columns = self.columns
        is_own_space = env.observation_space == self.observation_space
        for column in (*columns.observation, *columns.action):
            if column.labels and not is_own_space:
                raise InputError(f"the column {column.name!r} has labels, and an env has numbers; write those")
        query = f"SELECT COLUMNS('^v[0-9]+$') FROM sorted WHERE rowid BETWEEN {rows[0]} AND {rows[-1] + 1}"
        block = np.column_stack(list(self._files.database.execute(query).fetchnumpy().values()))
        own = rows - rows[0]
        following = np.where(self._course.terminated[rows], own, own + 1)  # what follows an end does not count
        observed = len(columns.observation)
        return LoggedSteps(
            observations=in_space(block[own, :observed], columns.observation, env.observation_space, "observation"),
            actions=in_space(block[own, observed:-1], columns.action, env.action_space, "action"),
            rewards=block[own, -1],
            next_observations=in_space(
                block[following, :observed], columns.observation, env.observation_space, "observation"
            ),
        )


def _keys_by_column(settings: LogSettings) -> dict[str, str]:
    keys: dict[str, str] = {}
    for key in ("observation", "action"):
        for name in getattr(settings, key):
            if folded(name) in map(folded, keys):
                raise SettingError(f"logs.{key}", f"{name!r} is named twice among the observation and the action")
            keys[name] = f"logs.{key}"
    for name in settings.categories:
        if folded(name) not in map(folded, keys):
            raise SettingError("logs.categories", f"{name!r} is neither in logs.observation nor in logs.action")
    for key in ("reward", "episode", "time", "terminated"):
        if name := getattr(settings, key):
            keys.setdefault(name, f"logs.{key}")
    return keys


def _require_one_kind(action: list[Reading]) -> None:
    choices = [own.column.name for own in action if own.column.is_category]
    reals = [own.column.name for own in action if not own.column.is_category]
    if choices and reals:
        cause = f"{choices[0]!r} is a choice and {reals[0]!r} a real number, and a run from logs takes only one kind"
        raise SettingError("logs.action", f"{cause}; if {reals[0]!r} has few values, name it in logs.categories")


def _column_in_words(column: Column) -> str:
    if column.is_category:
        return f"{column.name} (one of {int(column.high - column.low) + 1:,})"
    return f"{column.name} ({number(column.low)} to {number(column.high)})"
