"""Playing a stored policy, for the evaluate command."""

from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from raylearn.config.layers import Layers
from raylearn.core.errors import EnvError, InputError, SettingError
from raylearn.core.machine import keeping_directory, limited_threads
from raylearn.core.seeding import OwnGenerators
from raylearn.core.watchdog import Watchdog
from raylearn.envs.batch import BatchEnv
from raylearn.envs.factory import EnvFactory
from raylearn.envs.opening import EnvOptions, open_envs
from raylearn.envs.probe import probe
from raylearn.policy.contests import AgentContest, SingleContest
from raylearn.policy.scores import EpisodeScores, Scores
from raylearn.rollout.episodes import MOST_EPISODES, EvaluationEnvs, counted_scores
from raylearn.rollout.gif import GifWriter, check_rendering
from raylearn.rollout.requirements import breaches
from raylearn.store.run_folder import RunFolder

MAX_GIF_FRAMES = 3000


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
    folder, gif_folder = RunFolder.existing(run), gif_folder and gif_folder.absolute()
    state = folder.checkpoints.load(checkpoint)
    samples = state["samples"] if sample is None else sample
    layers, is_held_out = _layers_for_scoring(folder, given or Layers(), overrides, on_training_env)
    config = layers.config()
    identities = config.rollout.scoring_identities(min(episode_count, config.rollout.episodes_at_once), seed)
    if opening_moves is not None and not state["agents"]:
        raise InputError("--opening-moves: this run's env has only one agent")
    contest = AgentContest(state, config, rivals, opening_moves) if state["agents"] else SingleContest(state, rivals)
    with layers.blaming_origin():
        factory = EnvFactory(config.env)
        description = probe(factory, identities[0], config.start_seconds)
        if factory.has_agents != bool(state["agents"]):
            raise SettingError("env", "should have several agents just if the run's env had")
        contest.prepare(factory, description, samples)
    if gif_folder is not None:
        check_rendering(factory, identities[0]._replace(seed=None))
    is_other_env = overrides or on_training_env
    max_steps = max_steps or max(
        config.evaluation.max_episode_steps, (description.time_limit or 0) if is_other_env else 0
    )

    def play(rival: str | None, gifs: _Gifs) -> EpisodeScores:
        """The policy and each rival get new envs, since an env may keep something from episode to episode."""
        rule = contest.rule_of(rival)
        # A rule may remember things, and an env that draws on the global generators repeats an episode only if it is
        # alone. A batched simulator gives the same episodes only in a batch of the same size.
        own = identities[:1] if contest.rivals and not factory.is_batched else identities
        options = EnvOptions(config.rollout.local_backend, len(own), config.faults.timeout_seconds)

        def make() -> BatchEnv:
            watchdog.watch(config.start_seconds)
            envs = open_envs(factory, own, options, for_evaluation=True, render=gifs.is_wanted, rule=rule)
            watchdog.watch(config.faults.timeout_seconds)
            return envs

        with closing(EvaluationEnvs(make)) as envs, closing(gifs):
            episodes = contest.episodes(seed, episode_count)
            for _ in contest.play(envs, rival, episodes, max_steps, partial(gifs.film, envs.envs.metadata)):
                pass
            return EpisodeScores(episodes, [], envs.were_identical(episodes))

    watchdog, gifs = Watchdog(), _Gifs(gif_folder)
    with OwnGenerators().in_use(), limited_threads(1), watchdog.running():
        by_rival = {rival: play(rival, _Gifs(None)) for rival in contest.rivals}
        own = play(None, gifs)
    if all(episode.failure for episode in own.episodes):
        raise EnvError(f"every episode failed; the first, with seed {own.episodes[0].seed}: {own.episodes[0].failure}")
    worst = min(episode.score for played in (own, *by_rival.values()) for episode in played.episodes)
    return contest.with_details(
        Scores(
            episodes=own.episodes,
            scores=counted_scores(own.episodes, worst),
            were_identical=own.were_identical,
            checkpoint_steps=state["steps"],
            samples=samples,
            max_steps=max_steps,
            gifs={path: writer.capped for path, writer in gifs.writers.items()},
            rivals={
                name: replace(each, scores=counted_scores(each.episodes, worst)) for name, each in by_rival.items()
            },
            is_held_out=is_held_out,
            breaches=[*breaches(require, own.episodes)] if (require := config.evaluation.require) else None,
        )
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

    def __init__(self, folder: Path | None) -> None:
        self._folder, self.is_wanted, self._files = folder, folder is not None, ExitStack()
        self.writers: dict[Path, GifWriter] = {}

    def film(self, metadata: dict[str, Any], number: int) -> GifWriter | None:
        if self._folder is None:
            return None
        path = self._folder / f"game-{number + 1}.gif"
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            self.writers[path] = GifWriter(self._files.enter_context(path.open("wb")), metadata, MAX_GIF_FRAMES)
        except OSError as error:
            raise InputError(f"cannot write {path}: {error.strerror}") from None
        return self.writers[path]

    def close(self) -> None:
        self._files.close()
