"""Playing a stored policy, for the evaluate command."""

import statistics
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from scipy import stats

from raylearn.config.layers import Layers
from raylearn.core.errors import InputError
from raylearn.core.machine import limited_threads
from raylearn.envs.factory import EnvFactory
from raylearn.envs.vector.hosted import VectorEnv
from raylearn.models.network import make_network
from raylearn.models.spec import ModelSpec
from raylearn.policy.fit import require_same_spaces
from raylearn.rollout.games import MAX_SIDE_BY_SIDE, Game, play_games
from raylearn.rollout.gif import GifWriter, check_rendering
from raylearn.store.run_folder import CONFIG, RunFolder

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
    folder = RunFolder.existing(run)
    state = folder.checkpoints.load(checkpoint)
    spec = ModelSpec.from_json(state["model"])
    layers = Layers().add(folder.path / CONFIG).add_overrides(overrides)
    config = layers.config()
    with layers.blaming_origin():
        factory = EnvFactory(config.env)
        observation_space, action_space, time_limit = factory.probe()
        offered = replace(spec, observation_space=observation_space, action_space=action_space)
        require_same_spaces(state, offered.to_json())
    if gif_folder is not None:
        check_rendering(factory)
    network = make_network(spec)
    network.load(state["learner"]["weights"])
    max_steps = max_steps or max(config.evaluation.max_episode_steps, (time_limit or 0) if overrides else 0)
    writers: dict[Path, GifWriter] = {}

    with ExitStack() as stack:
        # An env that trained in processes of its own may need them.
        backend = "inline" if config.rollout.vector in ("inline", "native") else "subprocess"
        lanes = min(episodes, MAX_SIDE_BY_SIDE if backend == "inline" else config.rollout.envs_per_worker)
        factories = [partial(factory, gif_folder is not None)] * lanes
        envs = stack.enter_context(closing(VectorEnv(factories, backend, processes=lanes, info_keys=())))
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
