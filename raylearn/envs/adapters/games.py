"""The copies of an env with several agents that one process hosts. Its methods answer the adapter's requests."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from raylearn.core.errors import ContractError, describe
from raylearn.core.seeding import seed_global_generators
from raylearn.envs.agents.game import Game, innermost
from raylearn.envs.agents.interfaces import make_game
from raylearn.envs.agents.scripted import SeatedRule
from raylearn.envs.agents.seat import AgentView
from raylearn.envs.agents.sides import WithSide
from raylearn.envs.agents.turns import Turns
from raylearn.envs.constructing import Env, wrong_return
from raylearn.envs.episodes import EpisodeEnd, EpisodeSetup
from raylearn.envs.factory import EnvCopy
from raylearn.envs.vector.copies import CopyGroup
from raylearn.envs.watch import NO_WATCH, Watch
from raylearn.envs.wrappers import without_text
from raylearn.process import heartbeat


@dataclass(frozen=True)
class GameCopy(EnvCopy):
    """Makes one copy of a game."""

    watch: Watch = NO_WATCH

    def __call__(self) -> Game:
        env = self.factory.make_wrapped(self.render, self.identity).env
        game = make_game(env, self.factory.roster, self._wrapped, self.factory.settings.max_episode_steps, self.watch)
        if self.rule is not None:
            game.seat_teacher(partial(SeatedRule, self.rule))
        return game

    def _wrapped(self, agent: str, view: AgentView) -> Env:
        roster = self.factory.roster
        env = self.factory.with_additions(without_text(view), self.factory.layout.views[agent].mask)
        if agent in roster.sides:
            return WithSide(env, roster.sides[agent], roster.side_count)
        return env


class GameAnswer(NamedTuple):
    turns: list[Turns]
    """In training, a game's last turns are followed by the next one's first."""
    end: EpisodeEnd | None = None
    """In an evaluation, what is known of a game that has just ended."""


class GameGroup(CopyGroup[Game]):
    """In an evaluation, a failure of the env ends only its game, and the next one gets a new env."""

    def __init__(self, makers: Sequence[Callable[[], Game]], first_id: int) -> None:
        super().__init__(makers, first_id)
        self._makers = makers
        self._setup: EpisodeSetup | None = None
        self._failed_rows: set[int] = set()

    def descriptions(self) -> list[dict[str, Any]]:
        return [dict(getattr(game.env, "metadata", {})) for game in self._envs]

    def begin(self, rows: Sequence[int], seeds: Sequence[int], setup: EpisodeSetup | None) -> list[GameAnswer]:
        """`setup` is None in training."""
        self._setup = setup
        answers = []
        for row, seed in zip(rows, seeds):
            try:
                answers.append(self._begin(row, seed))
            except KeyboardInterrupt:
                raise
            except BaseException as error:
                answers.append(self._failed(row, "reset", error))
            heartbeat.beat()
        return answers

    def play(self, rows: Sequence[int], actions: Sequence[dict[int, Any]]) -> list[GameAnswer]:
        answers = []
        for row, own in zip(rows, actions):
            game = self._envs[row]
            try:
                turns = game.step(own)
                if not turns.is_last:
                    answers.append(GameAnswer([turns]))
                elif self._setup is None:
                    answers.append(GameAnswer([turns, game.reset()]))
                else:
                    answers.append(GameAnswer([turns], game.ending()))
            except KeyboardInterrupt:
                raise
            except BaseException as error:
                answers.append(self._failed(row, "step", error))
            heartbeat.beat()
        return answers

    def rule_actions(self, rows: Sequence[int], agents: Sequence[list[int]]) -> list[list[Any]]:
        return [list(map(self._envs[row].rule_action, own)) for row, own in zip(rows, agents)]

    def standings(self, rows: Sequence[int]) -> list[tuple[list[float], EpisodeEnd]]:
        """The scores so far, and what else is known of games that are still going."""
        return [(self._envs[row].scores, self._envs[row].ending()) for row in rows]

    def _begin(self, row: int, seed: int) -> GameAnswer:
        if row in self._failed_rows:
            with suppress(Exception, SystemExit):
                self._envs[row].close()
            self._envs[row] = self._makers[row]()
            self._failed_rows.remove(row)
        if self._setup is not None:
            seed_global_generators(seed)  # here, since the env may have a process of its own
        return GameAnswer([self._envs[row].reset(seed, self._setup)])

    def _failed(self, row: int, method: str, error: BaseException) -> GameAnswer:
        cause = wrong_return(error, method) or error
        will_repeat = isinstance(cause, ContractError)
        if self._setup is None or will_repeat or not isinstance(error, Exception | SystemExit):
            when = "in reset"
            if method == "step":
                when = f"at step {self._envs[row].steps} of its episode"
            raise self._failure(row, when, cause) from error
        self._failed_rows.add(row)
        return GameAnswer([Turns([], state=None, is_last=True)], EpisodeEnd(describe(error), {}, {}))

    def _users_env(self, game: Game) -> Any:
        return innermost(game.env)

    def _attribute(self, game: Game, name: str) -> Any:
        if name == "render":  # which a wrapper may change
            return game.env.render
        return getattr(innermost(game.env), name)

    def _set_attribute(self, game: Game, name: str, value: object) -> None:
        setattr(innermost(game.env), name, value)
