"""The loop that plays episodes: one in each of some copies of an env, side by side."""

import pickle
import statistics
import zlib
from collections.abc import Callable, Iterator, Mapping, Set

import numpy as np

from raylearn.core.errors import ContractError, EnvLostError
from raylearn.core.seeding import seed_global_generators
from raylearn.envs.batch import BatchEnv, Player, TimeStep
from raylearn.envs.episodes import EpisodeResult, EpisodeSetup
from raylearn.evaluation.episodes import Episode
from raylearn.evaluation.fixtures import Fixture, Side
from raylearn.evaluation.gif import GifWriter
from raylearn.rollout.behaviours import Behaviour
from raylearn.rollout.performer import Performer
from raylearn.spaces.packer import FaultyObservationError


class Round:
    """`episodes` has one for each copy that plays, and all are of one match. They are filled in as they end.

    A batched simulator steps all its copies anyway, so there a copy plays on when its episode is over. With
    `skips_first`, it is that second episode which counts."""

    def __init__(
        self, envs: BatchEnv, fixture: Fixture, side: Side, episodes: Mapping[int, Episode], skips_first: bool = False
    ) -> None:
        self._envs, self._roster, self._episodes = envs, envs.roster, episodes
        self._match = match = fixture.matches[next(iter(episodes.values())).match]
        self._scored = [agent for agent in match.team or envs.roster.agents if agent not in envs.roster.fixed]
        others = [agent for agent in envs.roster.agents if match.team and agent not in match.team]
        if match.keeps_fixed:
            others = [agent for agent in others if agent not in envs.roster.fixed]
        scripted = dict(envs.roster.fixed)
        self._behaviours: dict[Player, Behaviour] = {}
        self._performers: dict[Player, Performer] = {}
        for is_opponent, (agents, own) in enumerate([(self._scored, side), (others, match.opponent)]):
            if isinstance(own, str):
                scripted |= dict.fromkeys(agents, own)
            elif own is not None:
                self._behaviours |= {Player(policy, is_opponent): each for policy, each in enumerate(own)}
        self._cast = [Player(own.policy, agent in others) for agent, own in zip(envs.roster.agents, envs.own_players)]
        self._is_trial = fixture.is_trial
        self._setup = EpisodeSetup(
            scripted=scripted,
            opening_moves=fixture.opening_moves,
            max_steps=fixture.max_steps,
            tallied=fixture.tallied,
            notes_rewards=fixture.is_trial,
        )
        self._unfinished = set(episodes)
        self._skipping: set[int] = set()
        if skips_first:
            self._skipping = set(episodes)
        self._is_acting = np.isin(np.arange(envs.copies), [*episodes])
        self._needs_checksums = not fixture.is_trial
        self.checks_every_step = False
        """Otherwise the checksums stop once they show that the episodes differ."""
        self.steps = 0
        self.second_lengths: dict[int, int] = {}
        """For the copies that played on, and got through another episode."""

    def play(
        self, writers: Mapping[int, GifWriter], copies_to_cut: Callable[[Set[int]], Set[int]] | None = None
    ) -> Iterator[None]:
        """Yields after every step. `writers` film the episodes of some copies."""
        try:
            steps = self._begin()
            while True:
                filmed = {copy: writer for copy, writer in writers.items() if self._is_counted(copy)}
                for result in self._envs.take_results(steps):
                    self._end(result)
                self._film(filmed)
                if copies_to_cut is not None and (copies := copies_to_cut(self._unfinished)):
                    for result in self._envs.cut(sorted(copies)):
                        self._end(result)
                for step in steps:
                    self._act(step)
                if not self._unfinished:
                    return
                steps = self._envs.receive()
                self.steps += 1
                yield
        except EnvLostError as error:
            for copy in [*self._unfinished]:
                self._end(self._envs.abandon(copy, str(error)))

    def _is_counted(self, copy: int) -> bool:
        return copy in self._unfinished and copy not in self._skipping

    def _begin(self) -> list[TimeStep]:
        envs = self._envs
        seeds = {copy: episode.seed for copy, episode in self._episodes.items()}
        slot_seeds = envs.slot_seeds([seeds.get(copy, 0) for copy in range(max(seeds) + 1)])
        self._performers = {player: Performer(envs, each, slot_seeds) for player, each in self._behaviours.items()}
        envs.cast = lambda: self._cast
        seed_global_generators(next(iter(seeds.values())))
        return envs.begin_episodes(seeds, self._setup)

    def _film(self, writers: Mapping[int, GifWriter]) -> None:
        """A game still shows its last position when it is over. Another env may have been reset by then."""
        for copy, writer in writers.items():
            shows_end = self._envs.shows_last_position and not self._episodes[copy].failure
            if (copy in self._unfinished or shows_end) and writer.wants_frame():
                writer.add(self._envs.render(copy))

    def _act(self, step: TimeStep) -> None:
        """An episode fails if the model cannot take its observation."""
        copies = step.slots // len(self._roster.agents)
        if self._needs_checksums:
            self._add_to_checksums(step, copies)
        while self._unfinished:
            must_act = self._is_acting[copies]
            if step.must_act is not None:
                must_act &= step.must_act
            try:
                self._performers[step.player].act(step, must_act)
                return
            except FaultyObservationError as error:
                if self._is_trial and error.fault.breaks_contract:
                    raise ContractError(
                        f"{self._envs.slot_name(step.slots[must_act][error.fault.row])}: {error}"
                    ) from None
                self._end(self._envs.abandon(int(copies[must_act][error.fault.row]), str(error)))

    def _add_to_checksums(self, step: TimeStep, copies: np.ndarray) -> None:
        for values in step.observations.values():
            for copy, row in zip(copies.tolist(), values):
                if copy in self._unfinished:
                    if values.dtype == object:
                        content = pickle.dumps(row)
                    else:
                        content = row.tobytes()
                    self._episodes[copy].checksum = zlib.crc32(content, self._episodes[copy].checksum)
        if not self.checks_every_step and step.player == Player():
            self._needs_checksums = len({episode.checksum for episode in self._episodes.values()}) == 1

    def _end(self, result: EpisodeResult) -> None:
        copy, failure = result.copy, result.end.failure
        if failure or result.is_capped or not self._envs.steps_together:
            self._is_acting[copy] = False
        if copy in self._skipping and self._is_acting[copy]:
            self._skipping.remove(copy)
        elif copy in self._unfinished:
            self._unfinished.remove(copy)
            self._fill_in(self._episodes[copy], result)
        else:
            self.second_lengths.setdefault(copy, result.length)

    def _fill_in(self, episode: Episode, result: EpisodeResult) -> None:
        scores = dict(zip(self._roster.agents, result.scores))
        episode.score = statistics.fmean(scores[agent] for agent in self._scored)
        episode.length, episode.failure = result.length, result.end.failure
        if episode.failure:
            return
        episode.capped, episode.numbers = result.is_capped, result.end.numbers
        episode.rewards, episode.truncated = result.end.rewards, result.is_truncated
        episode.has_drawn = result.end.has_drawn
        episode.agent_scores = {agent: scores[agent] for agent in self._scored}
        episode.tallies = {agent: own for agent, own in result.end.tallies.items() if agent in episode.agent_scores}
        if self._match.team is not None and self._roster.are_opposed:
            episode.outcome = self._roster.outcome(self._match.team, result.scores)
