"""Playing whole games with fixed weights."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from raylearn.core import nest
from raylearn.core.errors import EnvError
from raylearn.core.seeding import seed_global_generators
from raylearn.envs.vector.hosted import VectorEnv
from raylearn.exploration.distributions import Distribution
from raylearn.exploration.frameworks import get_framework
from raylearn.models.network import ActingNetwork, initial_state
from raylearn.models.spec import ModelSpec
from raylearn.rollout.gif import GifWriter

MOST_GAMES = 100_000


@dataclass
class Game:
    seed: int
    score: float = 0.0
    length: int = 0
    capped: bool = False
    """The game was still going at the step limit."""


def play_games(
    envs: VectorEnv,
    spec: ModelSpec,
    network: ActingNetwork,
    games: list[Game],
    max_steps: int,
    sample: bool = False,
    film: Callable[[int], GifWriter | None] = lambda number: None,
) -> Iterator[None]:
    """Fills in `games`, and yields after every step. All are played to their end and draw only on their own
    seed, so it makes no difference how many run side by side. `film` may give a game a GIF to fill."""
    for first in range(0, len(games), envs.num_envs):
        batch = games[first : first + envs.num_envs]
        writers = [film(first + lane) for lane in range(len(batch))]
        try:
            yield from _play_batch(envs, spec, network, batch, max_steps, sample, writers)
        finally:
            for writer in filter(None, writers):
                writer.close()


def _play_batch(
    envs: VectorEnv,
    spec: ModelSpec,
    network: ActingNetwork,
    games: list[Game],
    max_steps: int,
    sample: bool,
    writers: list[GifWriter | None],
) -> Iterator[None]:
    lanes = np.arange(len(games))
    # Offset from the env's seed, whose stream these would otherwise repeat.
    generators = [get_framework("numpy").generator(game.seed + 2**32) for game in games if sample]
    seed_global_generators(games[0].seed)
    batch, _ = envs.reset(seed=[game.seed for game in games], ids=lanes)
    observations, state = spec.observations.flatten(batch), initial_state(spec, len(games))
    scores = np.zeros(len(games))
    filming = any(writers)
    for step in range(1, max_steps + 1):
        if fault := spec.observations.find_fault(observations):
            raise EnvError(f"the game with seed {games[lanes[fault[0]]].seed}, step {step - 1}: {fault[1]}")
        for lane in lanes if filming else ():
            if (writer := writers[lane]) is not None and writer.wants_frame():
                writer.add(envs.call("render", ids=[int(lane)])[0])
        outputs, state = network.forward(observations, state)
        mask = spec.actions.mask(observations)
        if sample:
            rows = [slice(row, row + 1) for row in range(len(lanes))]
            actions = nest.concatenate(
                [_policy(spec, outputs, mask, row).sample(generators[lane]) for row, lane in zip(rows, lanes)]
            )
        else:
            actions = _policy(spec, outputs, mask, slice(None)).mode()
        ids = None if len(lanes) == envs.num_envs else lanes
        batch, rewards, terminated, truncated, _ = envs.step(spec.actions.to_env(actions), ids)
        scores[lanes] += rewards
        observations, going = spec.observations.flatten(batch), ~(terminated | truncated)
        if step == max_steps or not going.all():
            for lane, capped in zip(lanes, going):
                game = games[lane]
                game.score, game.length, game.capped = float(scores[lane]), step, bool(capped)
            lanes, observations = lanes[going], nest.take(observations, going)
            state = None if state is None else state[going]
            if not len(lanes):
                break
        yield
    if not np.isfinite(scores).all():
        raise EnvError("the env gave a reward that is NaN or infinite")


def _policy(spec: ModelSpec, outputs: np.ndarray, mask: np.ndarray | None, rows: slice) -> Distribution:
    return spec.read(outputs[rows], None if mask is None else mask[rows]).policy
