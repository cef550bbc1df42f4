"""Who plays the episodes of the evaluate command: one agent and its rivals, or several agents and their opponents."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product

from raylearn.config.agent_survey import AgentSurvey, in_order_of
from raylearn.config.schema import Config
from raylearn.config.seating import require_opponents, scripted_players, seated
from raylearn.core import plugins
from raylearn.core.errors import blaming
from raylearn.core.interfaces import State
from raylearn.envs.agents.roster import Roster, for_other_agents
from raylearn.envs.agents.settings import RANDOM, located
from raylearn.envs.factory import EnvFactory
from raylearn.envs.probe import EnvDescription
from raylearn.envs.wrappers import require_rule
from raylearn.models.spec import ModelSpec
from raylearn.policy.description import policies_of
from raylearn.policy.fit import require_fitting_spaces
from raylearn.policy.run_player import RunPlayer
from raylearn.policy.scores import EpisodeScores, Scores
from raylearn.rollout.episodes import Episode, EvaluationEnvs, GifFactory
from raylearn.rollout.game_evaluator import opponent_names
from raylearn.rollout.matches import games_of, matches_against, play_matches, policy_scores
from raylearn.rollout.selectors import ActionSelector, ModelSelector, RandomSelector, RuleSelector, loaded_selectors

_KEY = "--against"


def _selectors(checkpoint: State, descriptions: Sequence[EnvDescription], samples: bool) -> list[ModelSelector]:
    policies, specs = policies_of(checkpoint), []
    for policy, description in zip(policies, descriptions):
        require_fitting_spaces(spec := ModelSpec.from_json(policy["model"]), description)
        specs.append(spec.in_spaces(description))
    return loaded_selectors(specs, [policy["learner"]["weights"] for policy in policies], samples)


class SingleContest:
    """Each rival plays the same episodes as the policy."""

    def __init__(self, checkpoint: State, rivals: Sequence[str]) -> None:
        self._checkpoint, self.rivals = checkpoint, rivals
        self._rules = {rival: plugins.absolute(rival) for rival in rivals if rival != RANDOM}
        for rule in self._rules.values():
            require_rule(rule, _KEY, {RANDOM: ""})

    def prepare(self, factory: EnvFactory, description: EnvDescription, samples: bool) -> None:
        (self._selector,) = _selectors(self._checkpoint, [description], samples)

    def rule_of(self, rival: str | None) -> str | None:
        """The rule that the rival's envs have to be opened with."""
        return self._rules.get(rival or "")

    def episodes(self, first_seed: int, count: int) -> list[Episode]:
        return [Episode(first_seed + number) for number in range(count)]

    def play(
        self, envs: EvaluationEnvs, rival: str | None, episodes: list[Episode], max_steps: int, film: GifFactory
    ) -> Iterator[None]:
        selector: ActionSelector = self._selector
        if rival is not None:
            selector = RuleSelector(selector.spec, rival) if rival in self._rules else RandomSelector(selector.spec)
        return envs.play(selector, episodes, max_steps, film)

    def with_details(self, scores: Scores) -> Scores:
        return scores


class AgentContest:
    """With one team, a rival plays the same games in the policies' place. With several, it is their opponent."""

    def __init__(self, checkpoint: State, config: Config, rivals: Sequence[str], opening_moves: int | None) -> None:
        self._checkpoint, self._settings = checkpoint, config.agents
        self._opening_moves = config.evaluation.opening_moves if opening_moves is None else opening_moves
        self._names = {rival: plugins.absolute(located(rival)) for rival in rivals}
        has_teams = len(config.agents.teams or ()) > 1
        self.rivals = () if has_teams else rivals
        self._opponents = ([*self._names.values()] or config.evaluation.opponents) if has_teams else []
        self._scripted = scripted_players(config.agents.fixed.values(), "agents.fixed", RunPlayer)
        self._scripted |= scripted_players(self._names.values(), _KEY, RunPlayer)
        if not rivals:
            self._scripted |= scripted_players(self._opponents, "evaluation.opponents", RunPlayer)

    def prepare(self, factory: EnvFactory, description: EnvDescription, samples: bool) -> None:
        policies = {own["policy"]: tuple(own["agents"]) for own in policies_of(self._checkpoint)}
        teams = tuple(map(tuple, self._settings.teams or ()))
        agents = tuple(agent for team in teams for agent in team)
        trained = Roster(agents, description.is_turn_based, policies, teams=teams)
        settings = for_other_agents(self._settings, trained, description.agents)
        self._roster = factory.roster = in_order_of(trained, seated(settings, description, self._scripted))
        opponents = opponent_names(self._roster, self._opponents)
        require_opponents(self._roster, description, opponents, _KEY)
        for rival, agents in product(self.rivals, self._roster.policies.values()):
            with blaming(_KEY):
                self._scripted[self._names[rival]].require_fit(agents[0], description.agents[agents[0]])
        self._matches = matches_against(self._roster, opponents)
        self._selectors = _selectors(self._checkpoint, AgentSurvey.descriptions(factory, description), samples)

    def rule_of(self, rival: str | None) -> None:
        """The roster has every scripted player."""

    def episodes(self, first_seed: int, count: int) -> list[Episode]:
        return games_of(self._matches, first_seed, count)

    def play(
        self, envs: EvaluationEnvs, rival: str | None, episodes: list[Episode], max_steps: int, film: GifFactory
    ) -> Iterator[None]:
        players = self._selectors if rival is None else self._names[rival]
        return play_matches(envs, players, self._matches, episodes, max_steps, self._opening_moves, film)

    def with_details(self, scores: Scores) -> Scores:
        opponents: dict[str, dict[str, EpisodeScores]] = {}
        for number, (team, opponent) in enumerate(self._matches):
            if team is not None:
                games, own = zip(*(each for each in zip(scores.episodes, scores.scores) if each[0].match == number))
                are_identical = len(games) > 1 and len({(game.checksum, game.score) for game in games}) == 1
                name = opponent if isinstance(opponent, str) else "agents.fixed"
                opponents.setdefault(name, {})[", ".join(team)] = EpisodeScores([*games], [*own], are_identical)
        by_team = [played for each in opponents.values() for played in each.values()]
        return replace(
            scores,
            were_identical=all(played.were_identical for played in by_team) if by_team else scores.were_identical,
            opponents=opponents,
            policies=policy_scores(self._roster, scores.episodes) if len(self._roster.policies) > 1 else {},
            opening_moves=self._opening_moves,
        )
