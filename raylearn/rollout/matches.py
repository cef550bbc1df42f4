"""Playing whole games of several agents with fixed weights."""

import math
import pickle
import statistics
import zlib
from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from raylearn.core.packer import FaultyObservationError
from raylearn.core.seeding import derive_seed, seed_global_generators
from raylearn.envs.adapters.agents import AgentEnvs, GameResult
from raylearn.envs.agents.game import GameSetup
from raylearn.envs.agents.roster import Agents, Roster
from raylearn.envs.batch import BatchEnv, Player, TimeStep
from raylearn.rollout.episodes import Episode, EvaluationEnvs, GifFactory
from raylearn.rollout.gif import GifWriter
from raylearn.rollout.selectors import ActionSelector, act_in_turn

Selectors = Sequence[ActionSelector]
"""One for each policy."""


class Match(NamedTuple):
    """Whose scores count in a game, and whom they play against."""

    team: Agents | None = None
    """None stands for all agents that learn."""
    opponent: str | Selectors | None = None
    """Who plays all agents outside the team: a scripted player's name, or past weights. With None, they are played as
    in training."""


def matches_against(roster: Roster, opponents: Sequence[str | Selectors]) -> list[Match]:
    """Every team that learns meets every opponent. Without opponents, the game is played as in training."""
    if not opponents:
        return [Match(roster.learning_teams[0] if len(roster.learning_teams) == 1 < len(roster.teams) else None)]
    return [Match(team, opponent) for opponent in opponents for team in roster.learning_teams]


def games_of(matches: Sequence[Match], first_seed: int, at_least: int) -> list[Episode]:
    """Equally many of each match, with the same seeds, so that the luck of a deal or an opening evens out."""
    rounds = range(-(-at_least // len(matches)))
    return [Episode(first_seed + round_, match=match) for round_ in rounds for match in range(len(matches))]


def play_matches(
    envs: EvaluationEnvs,
    players: str | Selectors,
    matches: Sequence[Match],
    episodes: list[Episode],
    max_steps: int,
    opening_moves: int,
    film: GifFactory = lambda _: None,
) -> Iterator[None]:
    """As `EvaluationEnvs.play`. `players` are those that are evaluated: the policies, or a scripted player's name."""
    for index, match in enumerate(matches):
        numbers = [number for number, episode in enumerate(episodes) if episode.match == index]
        make_batch = partial(_GameBatch, players=players, match=match, opening_moves=opening_moves)
        own_film = partial(lambda numbers, place: film(numbers[place]), numbers)
        yield from envs.play_batches(make_batch, [episodes[number] for number in numbers], max_steps, own_film)


def policy_scores(roster: Roster, episodes: Sequence[Episode]) -> dict[str, float]:
    """The mean score of each policy's agents."""
    each = {
        name: [score for episode in episodes for agent, score in episode.agent_scores.items() if agent in agents]
        for name, agents in roster.policies.items()
    }
    return {name: statistics.fmean(scores) for name, scores in each.items() if scores}


def win_rate(episodes: Sequence[Episode]) -> float | None:
    """A draw is half a win, and a game that failed is lost."""
    has_outcomes = any(episode.outcome is not None for episode in episodes)
    return statistics.fmean(episode.outcome or 0.0 for episode in episodes) if has_outcomes else None


class _GameBatch:
    def __init__(
        self, envs: BatchEnv, episodes: list[Episode], players: str | Selectors, match: Match, opening_moves: int
    ) -> None:
        assert isinstance(envs, AgentEnvs)
        self._envs, self._episodes, self._match, self._opening_moves = envs, episodes, match, opening_moves
        roster = self._roster = envs.roster
        self._scored = [agent for agent in match.team or roster.agents if agent not in roster.fixed]
        others = [agent for agent in roster.agents if match.team and agent not in match.team]
        self._scripted = dict(roster.fixed)
        self._selectors: dict[Player, ActionSelector] = {}
        for number, (agents, own) in enumerate([(self._scored, players), (others, match.opponent)]):
            if isinstance(own, str):
                self._scripted |= dict.fromkeys(agents, own)
            elif own is not None:
                self._selectors |= {Player(policy, number): selector for policy, selector in enumerate(own)}
        self._cast = [Player(own.policy, agent in others) for agent, own in zip(roster.agents, envs.own_players)]
        self._playing = set(range(len(episodes)))
        self._steps = 0

    def play(self, max_steps: int, writers: list[GifWriter | None]) -> Iterator[None]:
        envs, seeds = self._envs, [episode.seed for episode in self._episodes]
        envs.setup, envs.cast = GameSetup(self._scripted, self._opening_moves, max_steps), lambda: self._cast
        slot_seeds = [derive_seed(seed, agent) for seed in seeds for agent in self._roster.agents]
        for selector in self._selectors.values():
            selector.begin(slot_seeds)
        seed_global_generators(seeds[0])
        first = envs.reset(seeds)
        while True:
            for copy in self._playing if any(writers) else ():
                self._film(copy, writers[copy])
            for game in envs.finished:
                self._end(game)
            envs.finished = []
            for step in (first, *envs.others()):
                self._act(step)
            if not self._playing:
                break
            first = envs.receive()
            self._steps += 1
            yield
        for episode, ending in zip(self._episodes, envs.episode_ends(range(len(seeds)))):
            episode.failure = ending.failure or episode.failure
            episode.numbers = {} if episode.failure else ending.numbers

    def fail(self, failure: str) -> None:
        for copy in list(self._playing):
            self._fail(copy, failure)

    def _film(self, copy: int, writer: GifWriter | None) -> None:
        has_failed = any(game.copy == copy and game.scores is None for game in self._envs.finished)
        if writer is not None and not has_failed and writer.wants_frame():
            writer.add(self._envs.render(copy))

    def _act(self, step: TimeStep) -> None:
        if not len(step.slots):
            return None
        copies = step.slots // len(self._roster.agents)
        for values in step.observations.values():
            for copy, row in zip(copies.tolist(), values):
                episode = self._episodes[copy]
                content = pickle.dumps(row) if values.dtype == object else row.tobytes()
                episode.checksum = zlib.crc32(content, episode.checksum)
        while True:
            must_act = step.must_act & np.array([copy in self._playing for copy in copies.tolist()])
            try:
                return act_in_turn(self._envs, self._selectors[step.player], step._replace(must_act=must_act))
            except FaultyObservationError as error:
                self._fail(int(copies[must_act][error.fault.row]), str(error))

    def _end(self, game: GameResult) -> None:
        if game.scores is None or not math.isfinite(sum(game.scores)):
            self._fail(game.copy, "a reward is NaN or infinite")  # or else the env's own failure takes its place
            return
        self._playing.remove(game.copy)
        episode, scores = self._episodes[game.copy], dict(zip(self._roster.agents, game.scores))
        episode.agent_scores = {agent: scores[agent] for agent in self._scored}
        episode.score = statistics.fmean(episode.agent_scores.values())
        episode.length, episode.capped = self._steps, game.is_capped
        if self._match.team is not None:
            episode.outcome = self._roster.outcome(self._match.team, game.scores)

    def _fail(self, copy: int, failure: str) -> None:
        self._playing.remove(copy)
        self._envs.abandon(copy)
        self._episodes[copy].length, self._episodes[copy].failure = self._steps, failure
