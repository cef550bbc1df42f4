"""Playing a stored policy, for the evaluate command."""

from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from itertools import chain
from pathlib import Path

from raylearn.algorithms.sizing import within
from raylearn.config.layers import Layers
from raylearn.config.schema import Config
from raylearn.core.errors import EnvError, InputError
from raylearn.core.seeding import OwnGenerators
from raylearn.envs.batch import BatchEnv
from raylearn.envs.factory import EnvFactory
from raylearn.envs.opening import EnvOptions, open_envs
from raylearn.envs.probe import probe
from raylearn.evaluation.episodes import MOST_EPISODES
from raylearn.evaluation.fixtures import Contestant, Fixture
from raylearn.evaluation.gif import GifWriter, check_rendering
from raylearn.evaluation.limits import sightings_from_json
from raylearn.evaluation.player import MOST_REHEARSAL_STEPS, Attempt, EpisodePlayer, Habits
from raylearn.evaluation.scorecard import Lead, Scorecard, Standard, scorecards
from raylearn.models.spec import ModelSpec
from raylearn.policy.lineup import Lineup
from raylearn.policy.scores import Scores
from raylearn.process.machine import keeping_directory, limited_threads
from raylearn.process.watchdog import Watchdog
from raylearn.store.run_folder import RunFolder

MAX_GIF_FRAMES = 3000
_COSTLY_REHEARSAL_STEPS = 10
_USUAL_SECONDS = 2.0
_LEAST_STEP_SECONDS = 5e-5
_FEWEST_USUAL_EPISODES = 5
_MOST_USUAL_EPISODES = 200


@keeping_directory()
def score_run(
    run: str,
    *,
    checkpoint: str = "best",
    episode_count: int = 10,
    seed: int = 0,
    max_steps: int | None = None,
    sample: bool | None = None,
    overrides: Sequence[str] = (),
    gif_folder: Path | None = None,
    rivals: Sequence[str] = (),
    on_training_env: bool = False,
    given: Layers | None = None,
    opening_moves: int | None = None,
) -> Scores:
    """Episode i is played from `env.reset(seed=seed + i)`. A rival is RANDOM, or names a rule. Where teams play against
    each other, the rivals are the opponents, and may be runs. Unless `sample` says otherwise, the policy acts as its
    checkpoint records. `given` is what the run was started with, for the values that its config.yaml cannot hold."""
    if episode_count > MOST_EPISODES:
        raise InputError(f"--episodes: should be at most {MOST_EPISODES:,}, got {episode_count:,}")
    if gif_folder is not None:
        gif_folder = gif_folder.absolute()  # the env may change the working directory
    stage = Stage(
        RunFolder.existing(run),
        checkpoint=checkpoint,
        sample=sample,
        overrides=overrides,
        rivals=rivals,
        on_training_env=on_training_env,
        given=given,
        opening_moves=opening_moves,
        seed=seed,
    )
    return stage.scores(episode_count, max_steps, gif_folder)


class Stage:
    """A checkpoint with its env and its rivals, ready to play. The arguments are those of `score_run`."""

    def __init__(
        self,
        folder: RunFolder,
        *,
        checkpoint: str = "best",
        sample: bool | None = None,
        overrides: Sequence[str] = (),
        rivals: Sequence[str] = (),
        on_training_env: bool = False,
        given: Layers | None = None,
        opening_moves: int | None = None,
        seed: int = 0,
    ) -> None:
        self.checkpoint = folder.checkpoints.load(checkpoint)
        self.samples: bool = self.checkpoint["samples"] if sample is None else sample
        layers, self._is_held_out = _layers_for_scoring(folder, given or Layers(), overrides, on_training_env)
        self.config = config = layers.config()
        if not config.has_env:
            cure = "name a simulator to play in, as in env.id=my_env.py:Plant"
            raise InputError(f"{folder.public_location} learned from logs alone; {cure}")
        self.lineup = lineup = Lineup(self.checkpoint, config, rivals, opening_moves)
        with layers.blaming_origin():
            (self._identity,) = config.rollout.scoring_identities(1, seed)
            env = probe(EnvFactory(config.env), self._identity, config.start_seconds)
            self.env = lineup.fit_to(env, self.samples)
        self.fixture = Fixture(
            first_seed=seed,
            max_steps=_whole_episode_steps(config, self.env, is_other_env=bool(overrides) or on_training_env),
            matches=lineup.matches,
            opening_moves=lineup.opening_moves,
            tallied=tuple(config.evaluation.require),
        )

    @property
    def usual_episodes(self) -> int:
        """As many as the simulator plays in a few seconds, within bounds."""
        env = self.config.env
        episode_steps = env.episode_steps or self.fixture.max_steps
        episode_seconds = episode_steps * max(env.step_seconds or 0.0, _LEAST_STEP_SECONDS)
        return within(_FEWEST_USUAL_EPISODES, _USUAL_SECONDS / episode_seconds, _MOST_USUAL_EPISODES)

    def play(self, contestants: Sequence[Contestant], fixture: Fixture, episode_count: int) -> list[Scorecard]:
        """Has any contestants play the same episodes."""
        attempts = [Attempt(contestant, fixture) for contestant in contestants]
        _Scorer(self.config, self.env, fixture, episode_count, gif_folder=None).play(attempts, self.lineup.specs)
        return self._scorecards(attempts)

    @keeping_directory()
    def scores(self, episode_count: int, max_steps: int | None = None, gif_folder: Path | None = None) -> Scores:
        lineup = self.lineup
        if gif_folder is not None:
            check_rendering(self.env, self._identity._replace(seed=None))
        fixture = replace(self.fixture, max_steps=max_steps or self.fixture.max_steps)
        scorer = _Scorer(self.config, self.env, fixture, episode_count, gif_folder)
        own = Attempt(lineup.policy, fixture, film=scorer.film)
        pairs = {rival: lineup.attempts_against(rival, own) for rival in lineup.rivals}
        attempts = list(dict.fromkeys(chain([own], *pairs.values())))
        unit = scorer.play(attempts, lineup.specs)
        _require_finished_episode(own)
        cards = dict(zip(attempts, self._scorecards(attempts)))
        return Scores(
            episodes=own.episodes,
            standard=cards[own].standard,
            checkpoint_steps=self.checkpoint["steps"],
            samples=self.samples,
            max_steps=fixture.max_steps,
            asked_episodes=sum(map(scorer.was_asked_for, range(len(own.episodes)))),
            unit=unit,
            step_calls=scorer.player.step_calls,
            gifs={path: writer.capped for path, writer in scorer.gifs.items()},
            leads={rival: Lead(cards[first], cards[second]) for rival, (first, second) in pairs.items()},
            is_held_out=self._is_held_out,
            opening_moves=fixture.opening_moves,
            opponents=lineup.games_by_opponent(cards[own]),
            policies=lineup.means_by_policy(cards[own]),
            teams=lineup.means_by_team(cards[own]),
        )

    def _scorecards(self, attempts: Sequence[Attempt]) -> list[Scorecard]:
        standard = Standard(
            limits=self.config.evaluation.require,
            sightings=sightings_from_json(self.checkpoint["sightings"]),
            cuts_parts=attempts[0].fixture.max_steps < self.fixture.max_steps,
        )
        return scorecards(standard, *(attempt.episodes for attempt in attempts))


def _layers_for_scoring(
    folder: RunFolder, given: Layers, overrides: Sequence[str], on_training_env: bool
) -> tuple[Layers, bool]:
    """Returns the run's config with the env to play as its `env`, and whether that is the held-out one."""
    for override in overrides:
        if not override.startswith("env."):
            raise InputError(f"command line: {override!r}: only env.* can be changed here, as in env.kwargs.size=8")
    layers = folder.layers().add_layers(given)
    layers.values.pop("logs", None)  # which need not be at hand
    held_out = layers.values.get("evaluation", {}).pop("env", None) or {}
    is_held_out = bool(held_out) and not on_training_env
    if is_held_out:
        for name in held_out.get("kwargs") or ():  # each is replaced whole, as in training's evaluations
            (layers.values["env"].get("kwargs") or {}).pop(name, None)
        layers.add({"env": held_out}, f"{folder.location}: evaluation")
    return layers.add({"env.schedules": None}).add_overrides(overrides), is_held_out


def _whole_episode_steps(config: Config, factory: EnvFactory, is_other_env: bool) -> int:
    """The run's step limit suits the env that it was evaluated on. Another env may have longer episodes."""
    steps = config.evaluation.max_episode_steps
    if is_other_env:
        return max(steps, factory.layout.time_limit or 0)
    return steps


def _require_finished_episode(attempt: Attempt) -> None:
    if all(episode.failure for episode in attempt.episodes):
        first = attempt.episodes[0]
        raise EnvError(f"every episode failed; the first, with seed {first.seed}: {first.failure}")


class _Scorer:
    """Plays a fixture in this process, and films it if there is a folder for GIFs."""

    def __init__(
        self, config: Config, factory: EnvFactory, fixture: Fixture, episode_count: int, gif_folder: Path | None
    ) -> None:
        self._config = config
        self._factory = factory
        self._fixture = fixture
        self._episode_count = episode_count
        self._gif_folder = gif_folder
        self._files = ExitStack()
        self._watchdog = Watchdog()
        self._steps_together = factory.layout.steps_together
        if self._steps_together:  # the copies of a batch may differ, so it has as many as in training
            copies = config.rollout.envs_per_worker
        else:
            copies = min(episode_count, config.rollout.episodes_at_once)
        self.player = EpisodePlayer(self._open_envs, copies, steps_together=self._steps_together)
        self.gifs: dict[Path, GifWriter] = {}

    def play(self, attempts: Sequence[Attempt], specs: Sequence[ModelSpec]) -> int:
        """Fills in the attempts' episodes, and returns the unit in whose multiples they were played."""
        with OwnGenerators().in_use(), limited_threads(1), self._watchdog.running(), self._files, closing(self.player):
            self._find_habits(specs, has_rivals=len(attempts) > 1)
            unit = self.player.unit(self._fixture)
            count = self._episode_count
            if self._steps_together and count > 1:
                count = max(count, 2 * unit)  # only two rounds can show that the copies of a batch share their luck
            for _ in self.player.play(attempts, count):
                pass
        return unit

    def was_asked_for(self, number: int) -> bool:
        """Whether this episode is listed and filmed. All copies of a batch count, but most only in the figures."""
        return number < self._episode_count or not self._steps_together

    def film(self, number: int) -> GifWriter | None:
        if self._gif_folder is None or not self.was_asked_for(number):
            return None
        path = self._gif_folder / f"game-{number + 1}.gif"
        metadata = self.player.envs.metadata
        try:
            self._gif_folder.mkdir(parents=True, exist_ok=True)
            self.gifs[path] = GifWriter(self._files.enter_context(path.open("wb")), metadata, MAX_GIF_FRAMES)
        except OSError as error:
            raise InputError(f"cannot write {path}: {error.strerror}") from None
        return self.gifs[path]

    def _find_habits(self, specs: Sequence[ModelSpec], has_rivals: bool) -> None:
        is_costly = self._config.env.is_costly
        if is_costly and not self._steps_together and not self._config.rollout.is_hosted:
            self.player.habits = Habits(ignores_seeds=True)  # that way suits any env, and is no slower in one process
            return
        if self._episode_count <= 1 and not has_rivals:  # a single episode in a new env is the same whatever its habits
            return
        steps = MOST_REHEARSAL_STEPS
        if is_costly:
            steps = _COSTLY_REHEARSAL_STEPS
        for _ in self.player.rehearse(self._fixture, specs, steps):
            pass

    def _open_envs(self, copies: int, rule: object) -> BatchEnv:
        config = self._config
        self._watchdog.watch(config.start_seconds)
        options = EnvOptions(config.rollout.local_backend, copies, config.faults.timeout_seconds)
        identities = config.rollout.scoring_identities(copies, self._fixture.first_seed)
        renders = self._gif_folder is not None and rule is None
        envs = open_envs(self._factory, identities, options, for_evaluation=True, render=renders, rule=rule)
        self._watchdog.watch(config.faults.timeout_seconds)
        return envs
