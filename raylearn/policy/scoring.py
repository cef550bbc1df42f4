"""Playing a stored policy, for the evaluate command."""

import statistics
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from pathlib import Path

from scipy import special

from raylearn.config.layers import Layers
from raylearn.core import plugins
from raylearn.core.errors import EnvError, InputError
from raylearn.core.info_numbers import mean_numbers
from raylearn.core.machine import keeping_directory, limited_threads
from raylearn.core.seeding import OwnGenerators
from raylearn.core.watchdog import Watchdog
from raylearn.envs.batch import BatchEnv
from raylearn.envs.constructing import EnvIdentity
from raylearn.envs.factory import EnvFactory
from raylearn.envs.opening import EnvOptions, open_envs
from raylearn.envs.probe import probe
from raylearn.envs.wrappers import require_rule
from raylearn.models.network import make_network
from raylearn.models.spec import ModelSpec
from raylearn.policy.fit import require_fitting_spaces
from raylearn.rollout.episodes import MOST_GAMES, Episode, EvaluationEnvs, GifFactory, counted_scores
from raylearn.rollout.gif import GifWriter, check_rendering
from raylearn.rollout.requirements import breaches
from raylearn.rollout.selectors import ActionSelector, ModelSelector, RandomSelector, RuleSelector
from raylearn.store.run_folder import RunFolder

MAX_GIF_FRAMES = 3000
RANDOM = "random"


def interval_of(values: Sequence[float]) -> tuple[float, float] | None:
    """The mean's 95% confidence interval, by Student's t."""
    if len(values) < 2:
        return None
    half = float(special.stdtrit(len(values) - 1, 0.975)) * statistics.stdev(values) / len(values) ** 0.5
    return statistics.fmean(values) - half, statistics.fmean(values) + half


@dataclass(frozen=True)
class EpisodeScores:
    episodes: list[Episode]
    scores: list[float]
    """An episode that failed counts as the worst that the policy or any rival had."""
    were_identical: bool
    """The seeds made no difference, so the episodes say nothing about other episodes."""

    @property
    def mean(self) -> float:
        return statistics.fmean(self.scores)

    @property
    def interval(self) -> tuple[float, float] | None:
        return None if self.were_identical else interval_of(self.scores)

    @property
    def numbers(self) -> dict[str, float]:
        return mean_numbers(episode.numbers for episode in self.episodes)


@dataclass(frozen=True)
class Scores(EpisodeScores):
    checkpoint_steps: int
    samples: bool
    max_steps: int
    gifs: dict[Path, bool]
    """Each GIF, and whether it was cut off at MAX_GIF_FRAMES."""
    rivals: dict[str, EpisodeScores]
    """How each rival did in the same episodes."""
    is_held_out: bool
    breaches: list[str] | None
    """The limits of `evaluation.require` that these episodes do not keep, in words. None if there are no limits."""

    def leads(self, rival: str) -> list[float]:
        """The policy's score less the rival's, episode by episode."""
        return [own - other for own, other in zip(self.scores, self.rivals[rival].scores)]

    def lead_interval(self, rival: str) -> tuple[float, float] | None:
        return None if self.were_identical else interval_of(self.leads(rival))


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
) -> Scores:
    """Episode i is played from `env.reset(seed=seed + i)`. A rival is RANDOM, or names a rule. Unless `sample` says
    otherwise, the policy acts as its checkpoint records. `given` is what the run was started with, for the values
    that its config.yaml cannot hold."""
    if episode_count > MOST_GAMES:
        raise InputError(f"--episodes: should be at most {MOST_GAMES:,}, got {episode_count:,}")
    folder, gif_folder = RunFolder.existing(run), gif_folder and gif_folder.absolute()
    state = folder.checkpoints.load(checkpoint)
    spec, samples = ModelSpec.from_json(state["model"]), state["samples"] if sample is None else sample
    rules = {rival: plugins.absolute(rival) for rival in rivals if rival != RANDOM}
    for rule in rules.values():
        require_rule(rule, "--against", {RANDOM: ""})
    layers, is_held_out = _layers_for_scoring(folder, given or Layers(), overrides, on_training_env)
    config = layers.config()
    identities = config.rollout.scoring_identities(min(episode_count, config.rollout.episodes_at_once), seed)
    with layers.blaming_origin():
        factory = EnvFactory(config.env)
        description = probe(factory, identities[0], config.start_seconds)
        require_fitting_spaces(spec, description)
    spec = spec.in_spaces(description)
    if gif_folder is not None:
        check_rendering(factory, identities[0]._replace(seed=None))
    network = make_network(spec)
    network.load(state["learner"]["weights"])
    is_other_env = overrides or on_training_env
    max_steps = max_steps or max(
        config.evaluation.max_episode_steps, (description.time_limit or 0) if is_other_env else 0
    )

    def new_envs(
        identities: list[EnvIdentity], render: bool = False, rule: str | None = None
    ) -> closing[EvaluationEnvs]:
        """The policy and each rival get new ones, since an env may keep something from episode to episode."""
        options = EnvOptions(config.rollout.local_backend, len(identities), config.faults.timeout_seconds)

        def make() -> BatchEnv:
            watchdog.watch(config.start_seconds)
            envs = open_envs(factory, identities, options, for_evaluation=True, render=render, rule=rule)
            watchdog.watch(config.faults.timeout_seconds)
            return envs

        return closing(EvaluationEnvs(make))

    def play(envs: EvaluationEnvs, selector: ActionSelector, film: GifFactory = lambda number: None) -> EpisodeScores:
        episodes = [Episode(seed + number) for number in range(episode_count)]
        for _ in envs.play(selector, episodes, max_steps, film):
            pass
        return EpisodeScores(episodes, [], envs.were_identical(episodes))

    by_rival, watchdog = {}, Watchdog()
    with OwnGenerators().in_use(), limited_threads(1), watchdog.running():
        for rival in rivals:
            # A rule may remember things, so it plays one episode at a time. A batched simulator gives the same episodes
            # only in a batch of the same size.
            with new_envs(
                identities[:1] if rival in rules and not factory.is_batched else identities, rule=rules.get(rival)
            ) as envs:
                selector = RuleSelector(spec, rival) if rival in rules else RandomSelector(spec)
                by_rival[rival] = play(envs, selector)
        with new_envs(identities, render=gif_folder is not None) as envs, closing(_Gifs(gif_folder, envs)) as gifs:
            own = play(
                envs, ModelSelector(spec, network, state["learner"]["weights"]["value_scale"], samples), gifs.film
            )
    if all(episode.failure for episode in own.episodes):
        raise EnvError(f"every episode failed; the first, with seed {own.episodes[0].seed}: {own.episodes[0].failure}")
    worst = min(episode.score for played in (own, *by_rival.values()) for episode in played.episodes)
    return Scores(
        episodes=own.episodes,
        scores=counted_scores(own.episodes, worst),
        were_identical=own.were_identical,
        checkpoint_steps=state["steps"],
        samples=samples,
        max_steps=max_steps,
        gifs={path: writer.capped for path, writer in gifs.writers.items()},
        rivals={name: replace(each, scores=counted_scores(each.episodes, worst)) for name, each in by_rival.items()},
        is_held_out=is_held_out,
        breaches=[*breaches(require, own.episodes)] if (require := config.evaluation.require) else None,
    )


def _layers_for_scoring(
    folder: RunFolder, given: Layers, overrides: Sequence[str], on_training_env: bool
) -> tuple[Layers, bool]:
    """The run's config with the env to play as its `env`, and whether that is the held-out one."""
    for override in overrides:
        if not override.startswith("env."):
            raise InputError(f"command line: {override!r}: only env.* can be changed here, as in env.kwargs.size=8")
    layers = folder.layers().add_layers(given)
    held_out = layers.values.get("evaluation", {}).pop("env", None) or {}
    is_held_out = bool(held_out) and not on_training_env
    if is_held_out:
        for name in held_out.get("kwargs") or ():  # each is replaced whole, as in training's evaluations
            (layers.values["env"].get("kwargs") or {}).pop(name, None)
        layers.add({"env": held_out}, f"{folder.location}: evaluation")
    return layers.add({"env.schedules": None}).add_overrides(overrides), is_held_out


class _Gifs:
    """A file for each episode, if there is a folder for them."""

    def __init__(self, folder: Path | None, envs: EvaluationEnvs) -> None:
        self._folder, self._metadata, self._files = folder, envs.envs.metadata, ExitStack()
        self.writers: dict[Path, GifWriter] = {}

    def film(self, number: int) -> GifWriter | None:
        if self._folder is None:
            return None
        path = self._folder / f"game-{number + 1}.gif"
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            self.writers[path] = GifWriter(self._files.enter_context(path.open("wb")), self._metadata, MAX_GIF_FRAMES)
        except OSError as error:
            raise InputError(f"cannot write {path}: {error.strerror}") from None
        return self.writers[path]

    def close(self) -> None:
        self._files.close()
