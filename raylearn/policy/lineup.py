"""Who plays the episodes of the evaluate command: the policy, its rivals and its opponents."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product

from raylearn.config.schema import Config
from raylearn.core.errors import blaming
from raylearn.envs.agents.roster import SOLO, Roster, for_other_agents
from raylearn.envs.agents.scripted import ScriptedPlayer
from raylearn.envs.agents.settings import RANDOM, located
from raylearn.envs.factory import EnvFactory
from raylearn.envs.probe import EnvDescription
from raylearn.envs.wrappers import require_rule
from raylearn.evaluation.fixtures import Contestant, Match, matches_against, opponent_names
from raylearn.evaluation.player import Attempt
from raylearn.models.spec import ModelSpec
from raylearn.planning.agent_survey import AgentSurvey, as_trained
from raylearn.planning.seating import require_opponents, scripted_players, seated
from raylearn.policy.description import policies_of
from raylearn.policy.fit import require_fitting_spaces
from raylearn.policy.run_player import RunPlayer
from raylearn.records.messages import State
from raylearn.rollout.selectors import RandomSelector, RuleSelector, loaded_selectors
from raylearn.settings import plugins

_KEY = "--against"


class Lineup:
    """Where teams are opposed, those that are named are the policy's opponents. Anywhere else they are its rivals, and
    play the same episodes in its place."""

    def __init__(self, checkpoint: State, config: Config, names: Sequence[str]) -> None:
        self._checkpoint, self._settings = checkpoint, config.agents
        self._scripted: dict[str, ScriptedPlayer] = {}
        self.roster, self.matches = SOLO, [Match()]
        self.rivals = {name: name if name == RANDOM else plugins.absolute(name) for name in names}
        """From the names that the user wrote to those that can be found from anywhere."""
        if not checkpoint["agents"]:
            for rule in {*self.rivals.values()} - {RANDOM}:
                require_rule(rule, _KEY, {RANDOM: ""})
            return
        self.rivals = {name: plugins.absolute(located(name)) for name in names}
        self._scripted = scripted_players(config.agents.fixed.values(), "agents.fixed", RunPlayer)
        self._scripted |= scripted_players(self.rivals.values(), _KEY, RunPlayer)
        self._opponents: Sequence[object] = config.evaluation.opponents
        if self.rivals and config.agents.are_opposed:
            self._opponents, self.rivals = [*self.rivals.values()], {}
        else:
            self._scripted |= scripted_players(self._opponents, "evaluation.opponents", RunPlayer)

    def fit_to(self, factory: EnvFactory, description: EnvDescription, samples: bool) -> None:
        descriptions = self._seat(factory, description) if factory.has_agents else [description]
        policies, self.specs = policies_of(self._checkpoint), []
        for policy, own in zip(policies, descriptions):
            require_fitting_spaces(spec := ModelSpec.from_json(policy["model"]), own)
            self.specs.append(spec.in_spaces(own))
        weights = [policy["learner"]["weights"] for policy in policies]
        self.policy = Contestant(loaded_selectors(self.specs, weights, samples))

    def attempts_against(self, rival: str, own: Attempt) -> tuple[Attempt, Attempt]:
        """The policy's episodes and the rival's that are compared. Teams that each play for themselves are compared one
        at a time, with the rival as all others: a policy that only gains by meeting itself has not beaten it."""
        reference, fixture = self.rivals[rival], own.fixture
        if self.roster is SOLO:
            (spec,) = self.specs
            if reference == RANDOM:
                return own, Attempt(Contestant([RandomSelector(spec)]), fixture)
            return own, Attempt(Contestant([RuleSelector(spec, rival)], reference), fixture)
        if len(self.roster.learning_teams) > 1 and self.matches == [Match()]:
            others = matches_against(self.roster, [reference])
            fixture = replace(fixture, matches=[match._replace(keeps_fixed=True) for match in others])
            own = Attempt(self.policy, fixture)
        return own, Attempt(Contestant(reference), fixture)

    def _seat(self, factory: EnvFactory, description: EnvDescription) -> list[EnvDescription]:
        stored, teams = policies_of(self._checkpoint), tuple(map(tuple, self._settings.teams or ()))
        trained = Roster(
            agents=tuple(agent for team in teams for agent in team),
            is_turn_based=description.is_turn_based,
            policies={own["policy"]: tuple(own["agents"]) for own in stored},
            teams=teams,
            sides={agent: side for own in stored for agent, side in own["sides"].items()},
            side_count=len(teams),
        )
        settings = for_other_agents(self._settings, trained, description.agents)
        self.roster = factory.roster = as_trained(trained, seated(settings, description, self._scripted))
        opponents = opponent_names(self.roster, self._opponents)
        require_opponents(self.roster, description, opponents, _KEY)
        for rival, agents in product(self.rivals.values(), self.roster.policies.values()):
            with blaming(_KEY):
                self._scripted[rival].require_fit(agents[0], description.agents[agents[0]])
        self.matches = matches_against(self.roster, opponents)
        return AgentSurvey.descriptions(factory, description)
