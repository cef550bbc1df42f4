"""Who plays the episodes of the evaluate command: the policy, its rivals and its opponents."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product

from raylearn.config.schema import Config
from raylearn.core.errors import SettingError, blaming
from raylearn.envs.agents.roster import SOLO, Roster
from raylearn.envs.agents.scripted import Script, require_fit
from raylearn.envs.agents.settings import RANDOM, located
from raylearn.envs.factory import EnvFactory
from raylearn.envs.rules import require_rule
from raylearn.evaluation.fixtures import Contestant, Match, matches_against, opponent_names
from raylearn.evaluation.player import Attempt
from raylearn.models.spec import ModelSpec
from raylearn.policy.description import has_agents, policies_of
from raylearn.policy.fit import require_fitting_spaces
from raylearn.policy.run_player import RunScript
from raylearn.records.messages import State
from raylearn.rollout.behaviours import RandomBehaviour, RuleBehaviour, network_behaviours
from raylearn.settings import plugins
from raylearn.trial.agents.seating import require_opponents, scripts_of, seated_as_trained

_KEY = "--against"


class Lineup:
    """Where teams are opposed, those that are named are the policy's opponents. Anywhere else they are its rivals, and
    play the same episodes in its place."""

    def __init__(self, checkpoint: State, config: Config, names: Sequence[str]) -> None:
        self._checkpoint, self._settings = checkpoint, config.agents
        self._scripts: dict[str, Script] = {}
        self.roster, self.matches = SOLO, [Match()]
        self.rivals = {name: name if name == RANDOM else plugins.absolute(name) for name in names}
        """From the names that the user wrote to those that can be found from anywhere."""
        if not has_agents(checkpoint):
            for rule in {*self.rivals.values()} - {RANDOM}:
                require_rule(rule, _KEY, {RANDOM: ""})
            return
        self.rivals = {name: plugins.absolute(located(name)) for name in names}
        self._scripts = scripts_of(config.agents.fixed.values(), "agents.fixed", RunScript)
        self._scripts |= scripts_of(self.rivals.values(), _KEY, RunScript)
        self._opponents: Sequence[object] = config.evaluation.opponents
        if self.rivals and config.agents.are_opposed:
            self._opponents, self.rivals = [*self.rivals.values()], {}
        else:
            self._scripts |= scripts_of(self._opponents, "evaluation.opponents", RunScript)

    def fit_to(self, env: EnvFactory, samples: bool) -> EnvFactory:
        """Returns the env with its roster. Raises SettingError if the policies cannot play it."""
        if env.layout.has_agents != has_agents(self._checkpoint):
            raise SettingError("env", "should have several agents just if the run's env had")
        if env.layout.has_agents:
            env = self._seated(env)
        policies = policies_of(self._checkpoint)
        self.specs = []
        for policy, view in zip(policies, env.policy_views):
            spec = ModelSpec.from_json(policy["model"])
            require_fitting_spaces(spec, view)
            self.specs.append(spec.in_spaces(view))
        weights = [policy["learner"]["weights"] for policy in policies]
        self.policy = Contestant(network_behaviours(self.specs, weights, samples))
        return env

    def attempts_against(self, rival: str, own: Attempt) -> tuple[Attempt, Attempt]:
        """The policy's episodes and the rival's that are compared. Teams that each play for themselves are compared one
        at a time, with the rival as all others: a policy that only gains by meeting itself has not beaten it."""
        reference, fixture = self.rivals[rival], own.fixture
        if self.roster is SOLO:
            (spec,) = self.specs
            if reference == RANDOM:
                return own, Attempt(Contestant([RandomBehaviour(spec)]), fixture)
            return own, Attempt(Contestant([RuleBehaviour(spec, rival)], reference), fixture)
        if len(self.roster.learning_teams) > 1 and self.matches == [Match()]:
            others = matches_against(self.roster, [reference])
            fixture = replace(fixture, matches=[match._replace(keeps_fixed=True) for match in others])
            own = Attempt(self.policy, fixture)
        return own, Attempt(Contestant(reference), fixture)

    def _seated(self, env: EnvFactory) -> EnvFactory:
        stored, teams = policies_of(self._checkpoint), tuple(map(tuple, self._settings.teams or ()))
        trained = Roster(
            agents=tuple(agent for team in teams for agent in team),
            is_turn_based=env.layout.is_turn_based,
            policies={own["policy"]: tuple(own["agents"]) for own in stored},
            teams=teams,
            sides={agent: side for own in stored for agent, side in own["sides"].items()},
            side_count=len(teams),
        )
        env = seated_as_trained(env, trained, self._settings, self._scripts)
        self.roster = env.roster
        opponents = opponent_names(self.roster, self._opponents)
        require_opponents(env, opponents, _KEY)
        for rival, agents in product(self.rivals.values(), self.roster.policies.values()):
            with blaming(_KEY):
                require_fit(self._scripts[rival], agents[0], env.layout.views[agents[0]])
        self.matches = matches_against(self.roster, opponents)
        return env
