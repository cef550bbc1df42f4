"""The `evaluation` section."""

from collections.abc import Sequence
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from raylearn.envs.agents.settings import Opponent, as_list
from raylearn.evaluation.budget import Allowance
from raylearn.evaluation.episodes import MOST_EPISODES
from raylearn.evaluation.limits import Limit
from raylearn.models.heads import Head
from raylearn.settings.base import REFILLS_REPLAY, RESETS_BEST, Count, Positive, PositiveCount, Settings, at_most
from raylearn.settings.needs import Needs


def _env_keys(source: Any) -> Any:
    if isinstance(source, str) or callable(source):
        return {"id": source}
    return source


class EvaluationSettings(Settings):
    env: Annotated[dict[str, Any], BeforeValidator(_env_keys), RESETS_BEST, Needs.EVALUATION_IN_TRAINING] = Field(
        default={}
    )
    """Keys of `env` that differ for evaluation, such as `evaluation.env.kwargs.history=1`. They decide the best
    checkpoint and `stop.score`, and `evaluate` uses them."""
    every_steps: PositiveCount = 10_000
    """Env steps between evaluations. By default a twentieth of the run, from 10,000 to 50,000 (250,000 for Atari). One
    that is due waits for the one before, and unless the schedule is fixed, until the budget pays for it."""
    early: Annotated[Count, at_most(30)] = 0
    """Further evaluations before the first of those: at half of its steps, at a quarter, and so on. A long run on a
    quick env has 3 unless `every_steps` is set, so that it has a best checkpoint within seconds."""
    episodes: Annotated[Count, at_most(MOST_EPISODES), RESETS_BEST] = 10
    """Episodes in each. 0 turns evaluation off."""
    budget_share: Positive = 0.33
    """Trials, demonstrations and evaluations add at most this share to the training's steps, and the run waits for
    evaluations for at most this share of its time. A few seconds of them are always allowed."""
    fixed_schedule: bool = False
    """Play `episodes` every `every_steps` whatever that costs, and keep the budget for further episodes. It is true if
    you set either of those."""
    sample: Annotated[bool | None, RESETS_BEST] = None
    """Whether the policy samples its actions, here and wherever its checkpoints are used. Null: the episodes are played
    both ways, and it samples if that clearly scores better. Q-values are then always greedy."""
    confirm_steps: Annotated[Count, at_most(10**9)] = 10_000
    """Weights that are close to the best ones, or would reach `stop.score`, play further episodes for up to this many
    steps, and the best checkpoint's fresh episodes for twice as many. There are at most 1,000, within the budget."""
    max_episode_steps: Annotated[PositiveCount, RESETS_BEST] = 10_000
    """An episode is cut off here (27,000 for Atari, or at the env's own limit if that is higher)."""
    part_steps: Annotated[PositiveCount | None, at_most(10**12), RESETS_BEST] = None
    """During training, play only this many of each episode's first steps. By default, it is what the budget allows
    if that has no room for whole episodes."""
    require: Annotated[dict[str, Limit], RESETS_BEST, REFILLS_REPLAY, Needs.EVALUATION] = Field(default={})
    """Limits on the numbers in `info`, such as `{violations: {at_most: 2, over: sum}}` or with `at_least`. `over` is
    `last`, `sum`, `mean`, `max` or `min`, and makes an episode's number from those of its steps. The episodes' mean
    must keep the limit, or with `share: 0.95` that share of the episodes, for every agent. Learning pays a price for
    each limit, which the run finds. `price` fixes it, and with `price: 0` the limit only chooses among checkpoints."""
    opponents: Annotated[list[Opponent], BeforeValidator(as_list), RESETS_BEST, Needs.SEVERAL_AGENTS] = Field(
        default=[]
    )
    """With several teams: whom each team that learns is scored against. Each is `random`, `file.py:function` or a run.
    Without any, that is `random`, or the players of `agents.fixed` if only one team learns."""
    opening_moves: Annotated[Count, at_most(10_000), RESETS_BEST, Needs.SEVERAL_AGENTS] = 0
    """With several agents: so many first steps of each game are played at random, so that games differ. It is 2 where
    teams play a game without chance or secrets."""
    video: Annotated[bool, Needs.EVALUATION] = False
    """Put a clip of each evaluation's first episode in TensorBoard."""

    def due_by(self, steps: int) -> int:
        """How many evaluations have been due in the run's first `steps`."""
        early = sum(steps * 2**halvings >= self.every_steps for halvings in range(1, self.early + 1))
        return steps // self.every_steps + early

    def allowance_for_episodes(self, budgeted: Allowance) -> Allowance:
        """Returns what the first `episodes` may cost. With a fixed schedule there is no limit."""
        if self.fixed_schedule:
            return Allowance()
        return budgeted

    def ways_of_acting(self, head: Head) -> Sequence[bool]:
        """For each time that an evaluation plays its episodes, whether the actions are sampled."""
        if self.sample is None:
            return head.sampling_choices
        return [self.sample]

    @property
    def cuts_parts(self) -> bool:
        return self.played_steps < self.max_episode_steps

    @property
    def played_steps(self) -> int:
        """The most steps that an episode has in an evaluation during training."""
        return min(self.max_episode_steps, self.part_steps or self.max_episode_steps)
