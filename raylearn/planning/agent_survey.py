"""The part of an env's survey that is about its agents."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from raylearn.algorithms.base import Facts
from raylearn.config.schema import Config
from raylearn.envs.agents.roster import Roster, for_other_agents
from raylearn.envs.agents.settings import AgentSettings
from raylearn.envs.batch import BatchEnv
from raylearn.envs.factory import EnvFactory
from raylearn.envs.probe import EnvDescription
from raylearn.envs.trial import TrialResult
from raylearn.evaluation.budget import free_calls
from raylearn.models.spec import ModelSettings, ModelSpec
from raylearn.planning.game_trial import GameFindings, try_games
from raylearn.planning.seating import (
    RunLoader,
    refuse_with_agents,
    require_opponents,
    scripted_players,
    seated,
    with_findings,
)

# Steps of whole games in the trial, unless they are costly.
_FEWEST_CALLS = 1500
_MOST_CALLS = 5000


class AgentSurvey:
    """Keeps the rosters of the training env and the evaluation env up to date with what has been found."""

    def __init__(
        self, written: Config, env: EnvFactory, description: EnvDescription, load_run: RunLoader | None
    ) -> None:
        refuse_with_agents(written)
        self._written, self.settings = written, written.agents
        self._opponents = scripted_players(written.evaluation.opponents, "evaluation.opponents", load_run)
        self._scripted = scripted_players(written.agents.fixed.values(), "agents.fixed", load_run) | self._opponents
        self._training = self._evaluation = env, description
        self.findings: GameFindings | None = None
        """None if the config states all that the trial could find."""
        self.roster = self._seat()

    @staticmethod
    def descriptions(env: EnvFactory, description: EnvDescription) -> list[EnvDescription]:
        """The env as each policy sees it."""
        assert env.roster is not None
        firsts = [agents[0] for agents in env.roster.policies.values()]
        return [description.agents[agent]._replace(observation_space=env.seen_by(agent)) for agent in firsts]

    @property
    def all_descriptions(self) -> tuple[list[EnvDescription], list[EnvDescription]]:
        """Those of the training env and those of the evaluation env."""
        return self.descriptions(*self._training), self.descriptions(*self._evaluation)

    def seat_evaluation(self, env: EnvFactory, description: EnvDescription) -> list[EnvDescription]:
        self._evaluation = env, description
        self._seat()
        return self.descriptions(env, description)

    def try_games(
        self,
        open_envs: Callable[[], BatchEnv],
        specs: Sequence[ModelSpec],
        affordable_calls: Callable[[float], int],
    ) -> TrialResult:
        """`specs` are those of the policies."""
        settings = self.settings
        is_known = None not in (settings.teams, settings.hidden_information, self._written.env.episode_steps)
        is_known = is_known and (settings.tell_side is not None or not self.roster.is_competitive)

        def calls(step_seconds: float) -> int:
            measured_seconds = 0.0 if self._written.deterministic else step_seconds
            free = free_calls(self._written.env.step_seconds or measured_seconds, is_batched=False)
            affordable = 0 if is_known else max(affordable_calls(step_seconds), min(_FEWEST_CALLS, free // 2))
            return min(affordable, _MOST_CALLS)

        start_seconds, is_in_two_parts = self._written.start_seconds, bool(settings.fixed) and not is_known
        findings = try_games(
            open_envs, specs, lambda seconds: calls(seconds) // (4 if is_in_two_parts else 1), start_seconds
        )
        if is_in_two_parts:  # against a strong player all games end alike, which says nothing about the teams
            at_random = try_games(open_envs, self._seat_all_at_random(specs), calls, start_seconds)
            findings.trial.step_calls += at_random.trial.step_calls
            findings = at_random._replace(trial=findings.trial)
        self.findings = findings if settings.teams is None else None
        self.settings = with_findings(self._written, self.roster, findings)
        self.roster = self._seat()
        env, description = self._evaluation
        assert env.roster is not None
        require_opponents(env.roster, description, self._opponents, "evaluation.opponents")
        return findings.trial

    def with_facts(self, facts: Facts) -> Facts:
        return replace(
            facts,
            has_agents=True,
            is_competitive=self.roster.is_competitive,
            has_hidden_information=bool(self.settings.hidden_information),
        )

    def _seat_all_at_random(self, specs: Sequence[ModelSpec]) -> list[ModelSpec]:
        """Gives the fixed agents policies of their own. Returns the specs of all policies."""
        env, description = self._training
        policies = {name: [*agents] for name, agents in self.roster.policies.items()}
        env.roster = seated(AgentSettings(policies=policies), description, {})
        own = dict(zip(policies, specs))
        return [
            own.get(name) or ModelSpec(ModelSettings(), view.observation_space, view.action_space, specs[0].head)
            for name, view in zip(env.roster.policies, self.descriptions(env, description))
        ]

    def _seat(self) -> Roster:
        (env, description), (evaluation_env, evaluation_description) = self._training, self._evaluation
        env.roster = roster = seated(self.settings, description, self._scripted)
        if evaluation_env is not env:
            settings = for_other_agents(self.settings, roster, evaluation_description.agents)
            evaluation_env.roster = as_trained(roster, seated(settings, evaluation_description, self._scripted))
        return roster


def as_trained(trained: Roster, roster: Roster) -> Roster:
    """With its policies in the order of the run's weights, and its teams on the sides that those know."""
    sides: dict[str, int] = {}
    for agents in roster.policies.values():
        for teammates in roster.teams_of(agents):
            if known := [trained.sides[agent] for agent in teammates if agent in trained.sides]:
                sides |= dict.fromkeys(teammates, known[0])
    policies = {name: roster.policies[name] for name in trained.policies}
    return replace(roster, policies=policies, sides=sides, side_count=trained.side_count)
