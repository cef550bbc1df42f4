"""Who plays the episodes of the evaluate command: the policy, its rivals and its opponents."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import product

from raylearn.config.schema import Config
from raylearn.core.errors import InputError, SettingError, blaming
from raylearn.envs.agents.roster import SOLO, Agents, Roster
from raylearn.envs.agents.scripted import Script, require_fit
from raylearn.envs.agents.settings import RANDOM, located
from raylearn.envs.factory import EnvFactory
from raylearn.envs.rules import require_rule
from raylearn.evaluation.fixtures import Contestant, Match, matches_against, opponent_names
from raylearn.evaluation.player import Attempt
from raylearn.evaluation.scorecard import Scorecard
from raylearn.models.heads import ActorCriticHead
from raylearn.models.spec import ModelSettings, ModelSpec
from raylearn.policy.description import has_agents, learned_from_logs, policies_of
from raylearn.policy.fit import require_fitting_spaces
from raylearn.policy.run_player import RunScript, StoredPolicy
from raylearn.records.messages import State
from raylearn.rollout.behaviours import RandomBehaviour, RuleBehaviour, network_behaviours
from raylearn.settings import plugins
from raylearn.trial.agents.seating import require_opponents, scripts_of, seated_as_trained

_KEY = "--against"


class Lineup:
    """`names` are the players of `--against`. Where teams are opposed, they are the policy's opponents. Anywhere else
    they are its rivals, and play the same episodes in its place."""

    def __init__(self, checkpoint: State, config: Config, names: Sequence[str], opening_moves: int | None) -> None:
        self._checkpoint = checkpoint
        self._settings = config.agents
        self._scripts: dict[str, Script] = {}
        self._opponents: Sequence[object] = config.evaluation.opponents
        self._roster = SOLO
        self.matches = [Match()]
        self.rivals: dict[str, str] = {}
        """From the names that the user wrote to those that can be found from anywhere."""
        self.opening_moves = config.evaluation.opening_moves
        if opening_moves is not None:
            if not has_agents(checkpoint):
                raise InputError("--opening-moves: this run's env has only one agent")
            self.opening_moves = opening_moves
        if has_agents(checkpoint):
            self._find_scripts(names)
        else:
            self._find_rules(names, config.env.python)

    def _find_rules(self, names: Sequence[str], python: str | None) -> None:
        for name in names:
            if name == RANDOM:
                self.rivals[name] = RANDOM
            else:
                self.rivals[name] = plugins.absolute(name)
        for rule in set(self.rivals.values()) - {RANDOM}:
            require_rule(rule, _KEY, {RANDOM: ""}, python)

    def _find_scripts(self, names: Sequence[str]) -> None:
        players = {name: plugins.absolute(located(name)) for name in names}
        self._scripts = scripts_of(self._settings.fixed.values(), "agents.fixed", RunScript)
        self._scripts |= scripts_of(players.values(), _KEY, RunScript)
        if players and self._settings.are_opposed:
            self._opponents = list(players.values())
        else:
            self.rivals = players
            self._scripts |= scripts_of(self._opponents, "evaluation.opponents", RunScript)

    def fit_to(self, env: EnvFactory, samples: bool) -> EnvFactory:
        """Returns the env with its roster. Raises SettingError if the policies cannot play it."""
        if env.layout.has_agents != has_agents(self._checkpoint):
            raise SettingError("env", "should have several agents just if the run's env had")
        if env.layout.has_agents:
            env = self._seated(env)
        if learned_from_logs(self._checkpoint):  # whose spaces are those of the log's columns
            (view,) = env.policy_views
            self.specs = [ModelSpec(ModelSettings(), view.observation_space, view.action_space, ActorCriticHead())]
            rule = StoredPolicy(self._checkpoint, samples)
            self.policy = Contestant([RuleBehaviour(self.specs[0], "the policy")], rule)
            return env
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
        reference = self.rivals[rival]
        fixture = own.fixture
        if self._roster is SOLO:
            return own, Attempt(self.rival_of_one_agent(rival), fixture)
        if len(self._roster.learning_teams) > 1 and self.matches == [Match()]:
            others = matches_against(self._roster, [reference])
            fixture = replace(fixture, matches=[match._replace(keeps_fixed=True) for match in others])
            own = Attempt(self.policy, fixture)
        return own, Attempt(Contestant(reference), fixture)

    def rival_of_one_agent(self, rival: str) -> Contestant:
        (spec,) = self.specs
        if self.rivals[rival] == RANDOM:
            return Contestant([RandomBehaviour(spec)])
        return Contestant([RuleBehaviour(spec, rival)], self.rivals[rival])

    def games_by_opponent(self, played: Scorecard) -> dict[str, dict[str, Scorecard]]:
        """Where teams are opposed, returns the games against each opponent, by the agents that the policy played."""
        by_opponent: dict[str, dict[str, Scorecard]] = {}
        for number, match in enumerate(self.matches):
            games = played.of_matches([number])
            if match.team is None or not games.episodes:
                continue
            name = "agents.fixed"
            if isinstance(match.opponent, str):
                name = match.opponent
            by_opponent.setdefault(name, {})[", ".join(match.team)] = games
        return by_opponent

    def means_by_policy(self, played: Scorecard) -> dict[str, float]:
        """With several policies, returns the mean score of each one's agents."""
        return _means_if_several(played, self._roster.policies)

    def means_by_team(self, played: Scorecard) -> dict[str, float]:
        """Where several teams each play for themselves, returns the mean score of each."""
        if self.games_by_opponent(played):
            return {}
        return _means_if_several(played, {", ".join(team): team for team in self._roster.learning_teams})

    def _seated(self, env: EnvFactory) -> EnvFactory:
        stored = policies_of(self._checkpoint)
        teams = tuple(tuple(team) for team in self._settings.teams or ())
        trained = Roster(
            agents=tuple(agent for team in teams for agent in team),
            is_turn_based=env.layout.is_turn_based,
            policies={own["policy"]: tuple(own["agents"]) for own in stored},
            teams=teams,
            sides={agent: side for own in stored for agent, side in own["sides"].items()},
            side_count=len(teams),
        )
        env = seated_as_trained(env, trained, self._settings, self._scripts)
        self._roster = env.roster
        opponents = opponent_names(self._roster, self._opponents)
        require_opponents(env, opponents, _KEY)
        for rival, agents in product(self.rivals.values(), self._roster.policies.values()):
            with blaming(_KEY):
                require_fit(self._scripts[rival], agents[0], env.layout.views[agents[0]])
        self.matches = matches_against(self._roster, opponents)
        return env


def _means_if_several(played: Scorecard, groups: Mapping[str, Agents]) -> dict[str, float]:
    if len(groups) == 1:
        return {}
    means = {name: played.mean_of(agents) for name, agents in groups.items()}
    return {name: mean for name, mean in means.items() if mean is not None}
