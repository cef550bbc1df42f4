"""The prices of a run's limits: feeding them, keeping them, and saying what they came to."""

from dataclasses import asdict

import numpy as np

from raylearn.core import nest
from raylearn.core.logging import number
from raylearn.evaluation.budget import SHARE_BEFORE_END
from raylearn.evaluation.limits import episode_number
from raylearn.evaluation.scorecard import Scorecard
from raylearn.planning.planner import ResolvedConfig
from raylearn.records.info_numbers import plain_text
from raylearn.records.messages import CostSamples, Report, State
from raylearn.rollout.costs import Bound, Charge
from raylearn.store.rows import Row
from raylearn.training.price import Episodes, Price, PriceState, Recent

_UPDATES = 400
_SLOWEST_RUN_STEPS = 3_000_000
_FEWEST_ROUNDS = 80  # a policy needs several to follow a price, which would otherwise run ahead and swing
_LARGEST_PROGRESS = 0.05  # of one update, however long no episode has ended


class Prices:
    """The driver holds them, since all policies, workers and learners pay the same."""

    def __init__(self, resolved: ResolvedConfig, saved: State | None) -> None:
        verdict_steps = min(
            2 * resolved.config.evaluation.confirm_steps, 0.6 * (1 - SHARE_BEFORE_END) * resolved.budget.calls
        )
        saved = saved or {"prices": {}, "steps": 0}
        stored = saved["prices"]
        self._prices = [
            Price(bound, verdict_steps, _state_from(stored.get(_key(bound)))) for bound in resolved.plan.task.bounds
        ]
        self._agents = len(resolved.plan.task.env.roster.agents)
        fewest_steps = _FEWEST_ROUNDS * resolved.parts.first_update(resolved.plan).steps
        self._run_steps = max(fewest_steps, min(resolved.budget.steps, _SLOWEST_RUN_STEPS))
        """The steps that count as a run for the controller's speed."""
        self._steps = saved["steps"]
        self._followed_steps = self._steps
        self._samples: list[CostSamples] = []

    def values(self) -> tuple[float, ...]:
        return tuple(price.state.price for price in self._prices)

    def note_training(self, report: Report) -> None:
        self._steps += report.steps
        self._samples += report.cost_samples
        progress = (self._steps - self._followed_steps) / self._run_steps
        if not self._samples or progress < 1 / _UPDATES:
            return
        samples: CostSamples = nest.concatenate(self._samples)
        self._samples = []
        self._followed_steps = self._steps
        for column, price in enumerate(self._prices):
            episodes = Episodes(
                agents=samples.slots % self._agents,
                scores=samples.scores,
                lengths=samples.lengths,
                numbers=samples.numbers[:, column],
                costs=samples.costs[:, column],
            )
            price.follow(episodes, min(progress, _LARGEST_PROGRESS))

    def note_evaluation(self, card: Scorecard) -> None:
        for price in self._prices:
            bound = price.bound
            if card.are_parts and bound.charge not in (Charge.DEPARTURE, Charge.CONTRIBUTION):
                continue  # a part's number is not on the scale of an episode's
            by_agent: dict[str, list[float]] = {}
            for episode in card.episodes:
                for agent, tallies in episode.tallies.items():
                    tally = tallies[bound.name]
                    if not tally.fault and (value := episode_number(tally, bound.over, bound.is_flag)) is not None:
                        by_agent.setdefault(agent, []).append(bound.sign * value)
            price.follow_evaluation([np.array(numbers) for numbers in by_agent.values()])

    def metrics(self) -> Row:
        """They are in the score's units, for each unit of what is charged."""
        return {f"price/{self._label(price)}": price.state.price * price.costs_per_unit for price in self._prices}

    def summary(self) -> Row:
        if not self._prices:
            return {}
        return {
            "prices": {self._label(price): price.state.price * price.costs_per_unit for price in self._prices},
            "prices_in_words": [_in_words(price) for price in self._prices],
        }

    def state_dict(self) -> State:
        return {"prices": {_key(price.bound): asdict(price.state) for price in self._prices}}

    def _label(self, price: Price) -> str:
        name = plain_text(price.bound.name)
        if sum(other.bound.name == price.bound.name for other in self._prices) == 1:
            return name
        return f"{name}/{_side(price.bound)}"


def _side(bound: Bound) -> str:
    return "at_most" if bound.sign > 0 else "at_least"


def _key(bound: Bound) -> str:
    """A price is kept for as long as it means the same."""
    return f"{bound.name} {_side(bound)} {bound.sign * bound.highest} {bound.charge.name} {bound.share}"


def _state_from(stored: State | None) -> PriceState:
    if stored is None:
        return PriceState()
    recents = {name: Recent(**stored[name]) for name in ("scores", "costs", "lengths")}
    by_agent = {
        name: {agent: Recent(**recent) for agent, recent in stored[name].items()} for name in ("numbers", "breaches")
    }
    fields: State = stored | recents | by_agent
    return PriceState(**fields)


def _in_words(price: Price) -> str:
    bound, state = price.bound, price.state
    name = plain_text(bound.name)
    limit = f"{name} {_side(bound).replace('_', ' ')} {bound.sign * bound.highest:g}"
    value = state.price * price.costs_per_unit
    if bound.fixed_price is None and not state.numbers:
        return f"The limit {limit} did not steer learning, since no episode of training ended with that number"
    if not value:
        return f"The limit {limit} had no price at the end, since training kept it without one"
    if state.is_highest:
        return (
            f"The limit {limit} was still broken in training at a price that outweighs the rewards, "
            "so perhaps no policy can keep it"
        )
    if bound.charge is Charge.EXCESS and bound.is_flag:
        worth = value * (max(bound.sign, 0.0) - bound.highest)
        return f"The limit {limit} was learned at a price of {number(worth)} in score for each step against it"
    if bound.charge is Charge.EXCESS:
        return f"The limit {limit} was learned at a price of {number(value)} in score for each step and unit beyond it"
    words = f"The limit {limit} was learned at a price of {number(value)} in score for each unit of {name}"
    if bound.fixed_price is not None or bound.share is not None or not bound.highest:
        return words
    change = 10.0 ** np.floor(np.log10(abs(bound.highest)) - 1)
    return f"{words}. By that estimate, a limit that is looser by {change:g} is worth about {number(value * change)}"
