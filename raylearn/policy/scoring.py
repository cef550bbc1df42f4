"""Playing a stored policy, for the evaluate command."""

import statistics
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from pathlib import Path

from scipy import stats

from raylearn.core.errors import InputError
from raylearn.core.machine import limited_threads
from raylearn.core.seeding import OwnGenerators
from raylearn.envs.factory import EnvCopy, EnvFactory
from raylearn.envs.probe import probe
from raylearn.envs.vector.hosted import VectorEnv
from raylearn.models.network import make_network
from raylearn.models.spec import ModelSpec
from raylearn.policy.fit import require_same_spaces
from raylearn.rollout.games import MOST_GAMES, Game, play_games
from raylearn.rollout.gif import GifWriter, check_rendering
from raylearn.store.run_folder import RunFolder

MAX_GIF_FRAMES = 3000


@dataclass(frozen=True)
class Scores:
    games: list[Game]
    checkpoint_steps: int
    max_steps: int
    gifs: dict[Path, bool]
    """Each GIF, and whether it was cut off at MAX_GIF_FRAMES."""

    @property
    def mean(self) -> float:
        return statistics.fmean(game.score for game in self.games)

    @property
    def interval(self) -> tuple[float, float] | None:
        """The mean's 95% confidence interval, by Student's t."""
        count = len(self.games)
        if count < 2:
            return None
        half = float(stats.t.ppf(0.975, count - 1)) * statistics.stdev(g.score for g in self.games) / count**0.5
        return self.mean - half, self.mean + half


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
) -> Scores:
    """Game i is played from `env.reset(seed=seed + i)`."""
    for override in overrides:
        if not override.startswith("env."):
            raise InputError(f"command line: {override!r}: only env.* can be changed here, as in env.kwargs.size=8")
    if episodes > MOST_GAMES:
        raise InputError(f"--episodes: should be at most {MOST_GAMES:,}, got {episodes:,}")
    folder = RunFolder.existing(run)
    state = folder.checkpoints.load(checkpoint)
    spec = ModelSpec.from_json(state["model"])
    layers = folder.layers().add_overrides(overrides)
    config = layers.config()
    rollout = config.rollout
    seats = rollout.seats(rollout.workers + 1, min(episodes, rollout.lanes), seed)
    with layers.blaming_origin():
        factory = EnvFactory(config.env)
        probed = probe(factory, seats[0], config.start_seconds)
        offered = replace(spec, observation_space=probed.observation_space, action_space=probed.action_space)
        require_same_spaces(spec, offered)
    if gif_folder is not None:
        check_rendering(factory, seats[0]._replace(seed=None))
    network = make_network(spec)
    network.load(state["learner"]["weights"])
    max_steps = max_steps or max(config.evaluation.max_episode_steps, (probed.time_limit or 0) if overrides else 0)
    writers: dict[Path, GifWriter] = {}

    with ExitStack() as stack:
        stack.enter_context(OwnGenerators().in_use())
        # An env that trained in processes of its own may need them.
        backend = "subprocess" if rollout.is_hosted else "inline"
        copies = [EnvCopy(factory, seat, gif_folder is not None) for seat in seats]
        envs = stack.enter_context(closing(VectorEnv(copies, backend, processes=len(seats), info_keys=())))
        stack.enter_context(limited_threads(1))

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

        games = [Game(seed + number) for number in range(episodes)]
        for _ in play_games(envs, spec, network, games, max_steps, sample, film):
            pass
    return Scores(games, state["steps"], max_steps, {path: writer.capped for path, writer in writers.items()})
