"""Playing whole games with fixed weights."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np

from raylearn.core import nest
from raylearn.core.errors import EnvError
from raylearn.core.seeding import seed_global_generators
from raylearn.envs.vector.hosted import VectorEnv
from raylearn.envs.vector.infos import final_numbers
from raylearn.rollout.choosers import Chooser
from raylearn.rollout.gif import GifWriter

MOST_GAMES = 100_000


@dataclass
class Game:
    seed: int
    score: float = 0.0
    length: int = 0
    capped: bool = False
    """The game was still going at the step limit."""
    numbers: dict[str, float] = field(default_factory=dict)
    """Of its last `info`."""


def play_games(
    envs: VectorEnv,
    chooser: Chooser,
    games: list[Game],
    max_steps: int,
    film: Callable[[int], GifWriter | None] = lambda number: None,
) -> Iterator[None]:
    """Fills in `games`, and yields after every step. All are played to their end from their own seed, so unless the
    env draws on the global generators, it makes no difference how many run side by side.
    `film` may give a game a GIF to fill."""
    for first in range(0, len(games), envs.num_envs):
        batch = games[first : first + envs.num_envs]
        writers = [film(first + lane) for lane in range(len(batch))]
        try:
            yield from _play_batch(envs, chooser, batch, max_steps, writers)
        finally:
            for writer in filter(None, writers):
                writer.close()


def _play_batch(
    envs: VectorEnv,
    chooser: Chooser,
    games: list[Game],
    max_steps: int,
    writers: list[GifWriter | None],
) -> Iterator[None]:
    spec, lanes = chooser.spec, np.arange(len(games))
    chooser.begin([game.seed for game in games])
    seed_global_generators(games[0].seed)
    batch, _ = envs.reset(seed=[game.seed for game in games], ids=lanes)
    observations = spec.observations.flatten(batch)
    scores = np.zeros(len(games))
    filming = any(writers)
    for step in range(1, max_steps + 1):
        if fault := spec.observations.find_fault(observations):
            raise EnvError(f"the game with seed {games[lanes[fault[0]]].seed}, step {step - 1}: {fault[1]}")
        for lane in lanes if filming else ():
            if (writer := writers[lane]) is not None and writer.wants_frame():
                writer.add(envs.call("render", ids=[int(lane)])[0])
        ids = None if len(lanes) == envs.num_envs else lanes
        batch, rewards, terminated, truncated, infos = envs.step(chooser.choose(observations, lanes), ids)
        scores[lanes] += rewards
        observations, going = spec.observations.flatten(batch), ~(terminated | truncated)
        if step == max_steps or not going.all():
            for row, (lane, capped) in enumerate(zip(lanes, going)):
                game = games[lane]
                game.score, game.length, game.capped = float(scores[lane]), step, bool(capped)
                game.numbers = final_numbers(infos, row)
            lanes, observations = lanes[going], nest.take(observations, going)
            if not len(lanes):
                break
        yield
    if not np.isfinite(scores).all():
        raise EnvError("the env gave a reward that is NaN or infinite")
