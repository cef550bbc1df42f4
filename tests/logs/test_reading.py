import fsspec
import numpy as np
import pandas
import pytest

from raylearn.core import nest
from raylearn.core.errors import InputError
from raylearn.logs.opening import open_log
from raylearn.logs.settings import LogSettings
from raylearn.models.heads import LoggedHead
from raylearn.models.spec import ModelSettings, ModelSpec
from tests.logged_plants import COLUMNS, RealTank, logged, too_low

CLEAN = logged(RealTank(), too_low, days=25)


def opened(source, **settings):
    return open_log(LogSettings.parse({"source": source, **COLUMNS, "time": "minute", **settings}))


def steps_of(source, **settings):
    log = opened(source, **settings)
    return log.first_steps(ModelSpec(ModelSettings(), log.observation_space, log.action_space, LoggedHead()), log.steps)


def written(path, table=CLEAN, before="", between="\n", **options):
    path.write_text(before + table.to_csv(index=False, **options).replace("\n", between))
    return str(path)


def in_folder(folder):
    written(folder / "b.csv", CLEAN[:130])
    written(folder / "a.csv", CLEAN[130:].rename(columns=str.upper), sep=";")
    return folder


def in_memory(folder):
    with fsspec.open("memory://plant/log.csv", "w") as file:
        file.write(CLEAN.to_csv(index=False))
    return "memory://plant/log.csv"


def as_parquet(folder):
    import duckdb

    duckdb.from_df(CLEAN).write_parquet(str(folder / "log.parquet"))
    return folder / "log.parquet"


def with_dates(pattern):
    moments = pandas.Timestamp("2024-01-30") + pandas.to_timedelta(CLEAN["minute"], "h")
    return CLEAN.assign(minute=moments.dt.strftime(pattern))


SPELLINGS = {
    "plain": lambda folder: written(folder / "it's.csv"),
    "decimal commas": lambda folder: written(folder / "log.csv", sep=";", decimal=","),
    "a title": lambda folder: written(folder / "log.csv", before="Export of plant 4\n\n"),
    "empty rows": lambda folder: written(folder / "log.csv", between="\r\n,,,,,\r\n\r\n"),
    "a byte order mark": lambda folder: written(folder / "log.csv", before="\ufeff"),
    "out of order": lambda folder: written(folder / "log.csv", CLEAN.sample(frac=1, random_state=0)),
    "dates": lambda folder: written(folder / "log.csv", with_dates("%Y-%m-%d %H:%M:%S")),
    "day first": lambda folder: written(folder / "log.csv", with_dates("%d.%m.%Y %H:%M")),
    "a folder": in_folder,
    "a pattern": lambda folder: f"{in_folder(folder)}/*.csv",
    "a URI": in_memory,
    "parquet": as_parquet,
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_table_as_people_write_it_gives_the_same_steps(tmp_path, spelling):
    np.testing.assert_equal(vars(steps_of(SPELLINGS[spelling](tmp_path))), vars(steps_of(CLEAN)))


def test_the_steps_are_the_rows(monkeypatch):
    monkeypatch.setattr("raylearn.logs.log.CHUNK_ROWS", 7)
    steps = steps_of(CLEAN)
    ((_, observations),), ((_, following),) = nest.leaves(steps.observations), nest.leaves(steps.next_observations)
    np.testing.assert_allclose(observations, CLEAN[["level", "noise"]], atol=1e-6)
    np.testing.assert_array_equal(steps.rewards, CLEAN["profit"])
    np.testing.assert_array_equal(steps.terminated, np.arange(500) % 20 == 19)
    goes_on = ~steps.terminated[:-1]
    np.testing.assert_array_equal(following[:-1][goes_on], observations[1:][goes_on])


def test_a_gap_or_a_missing_value_is_never_bridged(capsys):
    table = CLEAN.assign(profit=CLEAN["minute"]).drop(index=[5, 6])
    table.loc[30, "level"] = np.nan
    table.loc[50, "valve"] = np.nan
    steps = steps_of(table)
    assert set(range(500)) - set(steps.rewards) == {4, 5, 6, 29, 30, 50}
    assert set(steps.rewards[steps.ended & ~steps.terminated]) == {3, 28, 49}
    assert "1 before a gap in time, 3 with a missing value" in opened(table).in_words()[-1]


def test_held_out_episodes_are_whole_and_never_learned_from():
    log = opened(CLEAN.assign(profit=CLEAN["day"]))
    model = ModelSpec(ModelSettings(), log.observation_space, log.action_space, LoggedHead())
    held_out, _ = log.held_out(model)
    (learned,) = log.to_learn(model)
    assert (len(held_out), len(learned)) == (100, 400)
    assert not set(held_out.rewards) & set(learned.rewards)


def test_text_is_a_category_in_any_letter_case_and_a_name_stays_a_name():
    name = 'mode"; DROP TABLE raw; --'
    table = CLEAN.assign(**{name: np.resize(["Eco", "boost", " ECO", "Eco", "none"], 500)})
    column = opened(table, observation=["level", name]).columns.observation[1]
    assert column.labels == ["boost", "Eco", "none"]
    assert column.number_of("eco ") == 1


def test_whole_numbers_are_choices_unless_they_stand_beside_a_real():
    assert opened(CLEAN, action="day").action_space.n == 25
    assert opened(CLEAN, action=["valve", "day"]).action_space.high[1] == 24


def changed(row, column, value):
    table = CLEAN.astype({column: object})
    table.loc[row, column] = value
    return table


@pytest.mark.parametrize(
    ("table", "settings", "message"),
    [
        (changed(41, "level", "12 cm"), {}, "'level' has '12 cm' in row 42 below the header of log.csv"),
        (changed(7, "profit", "1,250"), {}, "'profit' has '1,250' in row 8 .* decimal"),
        (changed(7, "minute", "soon"), {}, "'minute' has .* not a time"),
        (changed(7, "minute", 6), {}, "row 8 .* has the same 'minute'"),
        (changed(7, "day", None), {}, "'day' is empty in row 8"),
        (CLEAN, {"reward": "proffit"}, "has no column 'proffit'; did you mean 'profit'"),
        (CLEAN, {"observation": []}, r"has the columns day, minute, level(.|\n)*logs.observation=\[A,B\]"),
        (CLEAN, {"observation": ["level", "Valve"]}, "named twice"),
        (CLEAN, {"action": ["valve", "day"], "categories": "day"}, "'day' is a choice and 'valve' a real"),
        (CLEAN, {"terminated": "noise"}, "neither true nor false"),
        (CLEAN[:60], {}, "60 steps, which are too few"),
        (CLEAN[:0], {}, "is empty"),
    ],
)
def test_a_fault_is_named(tmp_path, table, settings, message):
    with pytest.raises(InputError, match=message):
        opened(written(tmp_path / "log.csv", table), **settings)
