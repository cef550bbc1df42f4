"""Playing a stored policy, for the evaluate command."""

import math
from collections import deque
from collections.abc import Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

from raylearn.config.layers import Layers
from raylearn.core.errors import EnvError, InputError
from raylearn.core.seeding import OwnGenerators
from raylearn.envs.batch import BatchEnv
from raylearn.envs.factory import EnvFactory
from raylearn.envs.opening import EnvOptions, open_envs
from raylearn.envs.probe import probe
from raylearn.evaluation.episodes import MOST_EPISODES
from raylearn.evaluation.fixtures import Fixture
from raylearn.evaluation.gif import GifWriter, check_rendering
from raylearn.evaluation.limits import sightings_from_json
from raylearn.evaluation.player import MOST_REHEARSAL_STEPS, Attempt, EpisodePlayer, Habits
from raylearn.evaluation.scorecard import Lead, Standard, scorecards
from raylearn.policy.description import has_agents
from raylearn.policy.lineup import Lineup
from raylearn.policy.scores import Scores
from raylearn.process.machine import keeping_directory, limited_threads
from raylearn.process.watchdog import Watchdog
from raylearn.store.run_folder import RunFolder

MAX_GIF_FRAMES = 3000
_COSTLY_REHEARSAL_STEPS = 10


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
    if opening_moves is not None and not has_agents(state):
        raise InputError("--opening-moves: this run's env has only one agent")
    lineup, rollout, settings = Lineup(state, config, rivals), config.rollout, config.evaluation
    (identity,) = rollout.scoring_identities(1, seed)
    with layers.blaming_origin():
        factory = lineup.fit_to(probe(EnvFactory(config.env), identity, config.start_seconds), samples)
    if gif_folder is not None:
        check_rendering(factory, identity._replace(seed=None))
    is_other_env = overrides or on_training_env
    whole_steps = max(settings.max_episode_steps, (factory.layout.time_limit or 0) if is_other_env else 0)
    opening_moves = settings.opening_moves if opening_moves is None else opening_moves
    fixture = Fixture(seed, max_steps or whole_steps, lineup.matches, opening_moves, tuple(settings.require))

    def make(copies: int, rule: object) -> BatchEnv:
        watchdog.watch(config.start_seconds)
        options = EnvOptions(rollout.local_backend, copies, config.faults.timeout_seconds)
        identities, renders = rollout.scoring_identities(copies, seed), gif_folder is not None and rule is None
        envs = open_envs(factory, identities, options, for_evaluation=True, render=renders, rule=rule)
        watchdog.watch(config.faults.timeout_seconds)
        return envs

    steps_together = factory.layout.steps_together
    # The copies of a batch may differ, so it has as many as in training.
    copies = rollout.envs_per_worker if steps_together else min(episode_count, rollout.episodes_at_once)
    watchdog, player = Watchdog(), EpisodePlayer(make, copies, steps_together=steps_together)
    gifs = _Gifs(gif_folder, episode_count if steps_together else math.inf)
    own = Attempt(lineup.policy, fixture, lambda number: gifs.film(player.envs.metadata, number))
    pairs = {rival: lineup.attempts_against(rival, own) for rival in lineup.rivals}
    attempts = [*dict.fromkeys([own, *(attempt for pair in pairs.values() for attempt in pair)])]
    with OwnGenerators().in_use(), limited_threads(1), watchdog.running(), closing(gifs), closing(player):
        if config.env.is_costly and not steps_together and not rollout.is_hosted:
            player.habits = Habits(ignores_seeds=True)  # that way suits any env, and is no slower in one process
        elif episode_count > 1 or pairs:  # a single episode in a new env is the same whatever its habits
            rehearsal_steps = _COSTLY_REHEARSAL_STEPS if config.env.is_costly else MOST_REHEARSAL_STEPS
            deque(player.rehearse(fixture, lineup.specs, rehearsal_steps), maxlen=0)
        unit = player.unit(fixture)
        # Only two rounds can show that the copies of a batch share their luck.
        count = max(episode_count, 2 * unit) if steps_together and episode_count > 1 else episode_count
        deque(player.play(attempts, count), maxlen=0)
    if all(episode.failure for episode in own.episodes):
        raise EnvError(f"every episode failed; the first, with seed {own.episodes[0].seed}: {own.episodes[0].failure}")

    standard = Standard(
        settings.require, sightings_from_json(state["sightings"]), cuts_parts=fixture.max_steps < whole_steps
    )
    cards = dict(zip(attempts, scorecards(standard, *(attempt.episodes for attempt in attempts))))
    return Scores(
        episodes=own.episodes,
        standard=cards[own].standard,
        checkpoint_steps=state["steps"],
        samples=samples,
        max_steps=fixture.max_steps,
        asked_episodes=episode_count if steps_together else len(own.episodes),
        unit=unit,
        step_calls=player.step_calls,
        gifs={path: writer.capped for path, writer in gifs.writers.items()},
        leads={rival: Lead(cards[first], cards[second]) for rival, (first, second) in pairs.items()},
        is_held_out=is_held_out,
        roster=lineup.roster,
        matches=lineup.matches,
        opening_moves=opening_moves,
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
    """A file for each of the first `count` episodes, if there is a folder for them."""

    def __init__(self, folder: Path | None, count: float) -> None:
        self._folder, self._count, self._files = folder, count, ExitStack()
        self.writers: dict[Path, GifWriter] = {}

    def film(self, metadata: dict[str, Any], number: int) -> GifWriter | None:
        if self._folder is None or number >= self._count:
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
