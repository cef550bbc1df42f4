"""Playing a stored policy, for the evaluate command."""

import statistics
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from pathlib import Path

from scipy import stats

from raylearn.core import plugins
from raylearn.core.errors import InputError
from raylearn.core.info_numbers import mean_numbers
from raylearn.core.machine import limited_threads
from raylearn.core.seeding import OwnGenerators
from raylearn.envs.factory import EnvCopy, EnvFactory
from raylearn.envs.probe import probe
from raylearn.envs.vector.hosted import VectorEnv
from raylearn.envs.vector.infos import FINAL_NUMBERS
from raylearn.models.network import make_network
from raylearn.models.spec import ModelSpec
from raylearn.policy.fit import require_same_spaces
from raylearn.rollout.choosers import Chooser, ModelChooser, RandomChooser, ScriptChooser
from raylearn.rollout.games import MOST_GAMES, Game, play_games
from raylearn.rollout.gif import GifWriter, check_rendering
from raylearn.store.run_folder import RunFolder

MAX_GIF_FRAMES = 3000
RANDOM = "random"


def interval_of(values: Sequence[float]) -> tuple[float, float] | None:
    """The mean's 95% confidence interval, by Student's t."""
    if len(values) < 2:
        return None
    half = float(stats.t.ppf(0.975, len(values) - 1)) * statistics.stdev(values) / len(values) ** 0.5
    return statistics.fmean(values) - half, statistics.fmean(values) + half


@dataclass(frozen=True)
class Played:
    games: list[Game]

    @property
    def scores(self) -> list[float]:
        return [game.score for game in self.games]

    @property
    def mean(self) -> float:
        return statistics.fmean(self.scores)

    @property
    def interval(self) -> tuple[float, float] | None:
        return interval_of(self.scores)

    @property
    def numbers(self) -> dict[str, float]:
        return mean_numbers(game.numbers for game in self.games)


@dataclass(frozen=True)
class Scores(Played):
    checkpoint_steps: int
    max_steps: int
    gifs: dict[Path, bool]
    """Each GIF, and whether it was cut off at MAX_GIF_FRAMES."""
    rivals: dict[str, Played]
    """On the same games."""
    is_held_out: bool

    def leads(self, rival: str) -> list[float]:
        """The policy's score less the rival's, game by game."""
        return [own - other for own, other in zip(self.scores, self.rivals[rival].scores)]


def score_run(
    run: str,
    *,
    checkpoint: str = "best",
    episodes: int = 10,
    seed: int = 0,
    max_steps: int | None = None,
    sample: bool = False,
    overrides: Sequence[str] = (),
    gif_folder: Path | None = None,
    rivals: Sequence[str] = (),
    on_training_env: bool = False,
) -> Scores:
    """Game i is played from `env.reset(seed=seed + i)`. A rival is RANDOM, or names a function."""
    for override in overrides:
        if not override.startswith("env."):
            raise InputError(f"command line: {override!r}: only env.* can be changed here, as in env.kwargs.size=8")
    if episodes > MOST_GAMES:
        raise InputError(f"--episodes: should be at most {MOST_GAMES:,}, got {episodes:,}")
    folder = RunFolder.existing(run)
    state = folder.checkpoints.load(checkpoint)
    spec = ModelSpec.from_json(state["model"])
    for rival in rivals:
        if rival != RANDOM and not callable(plugins.load(rival, "--against", {RANDOM: ""})):
            raise InputError(f"--against: {rival} should be a function of an observation and an info")
    layers = folder.layers()
    held_out = layers.values.get("evaluation", {}).pop("env", None) or {}
    if held_out and not on_training_env:
        for name in held_out.get("kwargs") or ():  # each is replaced whole, as in training's evaluations
            (layers.values["env"].get("kwargs") or {}).pop(name, None)
        layers.add({"env": held_out}, f"{folder.location}: evaluation")
    config = layers.add({"env.schedules": None}).add_overrides(overrides).config()
    rollout = config.rollout
    seats = rollout.scoring_seats(min(episodes, rollout.games_at_once), seed)
    with layers.blaming_origin():
        factory = EnvFactory(config.env)
        probed = probe(factory, seats[0], config.start_seconds)
        offered = replace(spec, observation_space=probed.observation_space, action_space=probed.action_space)
        require_same_spaces(spec, offered)
    if gif_folder is not None:
        check_rendering(factory, seats[0]._replace(seed=None))
    network = make_network(spec)
    network.load(state["learner"]["weights"])
    is_other_env = overrides or on_training_env
    max_steps = max_steps or max(config.evaluation.max_episode_steps, (probed.time_limit or 0) if is_other_env else 0)
    writers: dict[Path, GifWriter] = {}

    with ExitStack() as stack:
        stack.enter_context(OwnGenerators().in_use())
        # An env that trained in processes of its own may need them.
        backend = "subprocess" if rollout.is_hosted else "inline"
        stack.enter_context(limited_threads(1))

        def open_envs(render: bool = False, script: str | None = None) -> closing[VectorEnv]:
            copies = [EnvCopy(factory, seat, render, script) for seat in seats]
            return closing(VectorEnv(copies, backend, processes=len(seats), info_keys=(FINAL_NUMBERS,)))

        def film(number: int) -> GifWriter | None:
            if gif_folder is None:
                return None
            path = gif_folder / f"game-{number + 1}.gif"
            try:
                gif_folder.mkdir(parents=True, exist_ok=True)
                writers[path] = GifWriter(stack.enter_context(path.open("wb")), envs.metadata, MAX_GIF_FRAMES)
            except OSError as error:
                raise InputError(f"cannot write {path}: {error.strerror}") from None
            return writers[path]

        def play(chooser: Chooser, film: Callable[[int], GifWriter | None] = lambda number: None) -> list[Game]:
            games = [Game(seed + number) for number in range(episodes)]
            for _ in play_games(envs, chooser, games, max_steps, film):
                pass
            return games

        by_rival = {}
        for rival in rivals:  # each on new envs, since an env may keep something from game to game
            with open_envs(script=None if rival == RANDOM else rival) as envs:
                by_rival[rival] = Played(
                    play(RandomChooser(spec) if rival == RANDOM else ScriptChooser(spec, envs, rival))
                )
        with open_envs(render=gif_folder is not None) as envs:
            games = play(ModelChooser(spec, network, sample), film)
    gifs = {path: writer.capped for path, writer in writers.items()}
    return Scores(games, state["steps"], max_steps, gifs, by_rival, bool(held_out) and not on_training_env)
