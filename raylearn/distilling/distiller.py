"""Fitting a tree to a policy on the states that the tree itself visits (Ross et al. 2011, Bastani et al. 2018)."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from gymnasium import spaces

from raylearn.algorithms.sizing import within
from raylearn.core import nest
from raylearn.core.errors import EnvError, InputError
from raylearn.distilling.inputs import Inputs
from raylearn.distilling.source import RuleSource
from raylearn.distilling.tree import Lessons, Tree, fit_tree
from raylearn.envs.batch import BatchEnv
from raylearn.evaluation.fixtures import Contestant
from raylearn.evaluation.scorecard import Scorecard
from raylearn.policy.description import learned_from_logs, policies_of
from raylearn.policy.scoring import Stage
from raylearn.rollout.behaviours import Behaviour, Choice, NetworkBehaviour, RuleBehaviour, Situation
from raylearn.spaces.observations import Observations

_ROUNDS = 4
_FIRST_SEED = 10**6  # far from the episodes on which the result is scored
_MOST_STEPS = 10_000  # of each tree that plays
_FEWEST_STEPS = 300
_SECONDS = 2.0
_MOST_ENTRIES = 1000


class ReadableRule(NamedTuple):
    source: str
    leaves: int
    contestant: Contestant
    """It plays that very text, as any rule would be played."""


def obstacle_to_tree(stage: Stage) -> str:
    """Says why this policy cannot become a tree. It is empty if it can."""
    spec = stage.lineup.specs[0]
    if stage.env.layout.has_agents:
        return "a tree is only for an env with one agent"
    if learned_from_logs(stage.checkpoint):
        return "a tree is only for a policy that was trained in a simulator"
    if spec.observations.sets or spec.observations.images or spec.observations.feature_width > _MOST_ENTRIES:
        return f"a tree reads up to {_MOST_ENTRIES:,} numbers and categories, and no sets or pictures"
    if stage.env.history.adds_anything or spec.settings.lstm:
        return "a tree has no memory, and this policy has"
    is_real = isinstance(spec.action_space, spaces.Box) and spec.action_space.dtype.kind == "f"
    if not is_real and not isinstance(spec.action_space, spaces.Discrete):
        return "a tree needs a Discrete action, or a Box of floats"
    return ""


class _Pupil(Behaviour):
    """A tree plays, or without one the policy itself, and the policy is asked about every state."""

    def __init__(self, teacher: NetworkBehaviour, inputs: Inputs, tree: Tree | None) -> None:
        super().__init__(teacher.spec)
        self._teacher = teacher
        self._inputs = inputs
        self.tree = tree
        self.lessons: list[Lessons] = []

    def begin(self, envs: BatchEnv, seeds: Sequence[int]) -> None:
        self._teacher.begin(envs, seeds)

    def forward(self, observations: Observations, states: np.ndarray | None) -> tuple[np.ndarray, np.ndarray | None]:
        return self._teacher.forward(observations, states)

    def choose(self, situation: Situation, timestep: int) -> Choice:
        actions = self.spec.actions
        lesson = self._lesson(situation)
        self.lessons.append(lesson)
        if self.tree is None:
            return self._teacher.choose(situation, timestep)
        values = self.tree.leaf_values(lesson.inputs)
        if actions.reals:
            return self._choice_of(actions.with_env_reals(None, values), situation)
        if situation.mask is not None:
            values = np.where(situation.mask, values, -np.inf)
        return self._choice_of(values.argmax(1), situation)

    def _lesson(self, situation: Situation) -> Lessons:
        actions, inputs = self.spec.actions, self._inputs.table(situation.observations)
        own = self._teacher.actions_for(situation.outputs, situation.mask, generator=None)
        if actions.reals:
            return Lessons(inputs, actions.env_reals(own).clip(actions.low, actions.high), merits=None)
        merits = situation.outputs[:, : actions.logits].astype(np.float64)
        # A forbidden choice is no mistake, since the rule then takes its next one.
        return Lessons(inputs, own[:, None], (merits - np.take_along_axis(merits, own[:, None], 1)).clip(max=0))


class Distiller:
    def __init__(self, stage: Stage) -> None:
        if obstacle := obstacle_to_tree(stage):
            raise InputError(f"cannot write this policy as a rule: {obstacle}")
        self._stage = stage
        (self._spec,) = stage.lineup.specs
        (self._policy,) = policies_of(stage.checkpoint)
        self._inputs = Inputs(self._spec, self._policy)
        self._teacher = NetworkBehaviour(self._spec, self._policy["learner"]["weights"], stage.samples)
        env = stage.config.env
        steps = within(_FEWEST_STEPS, _SECONDS / (env.step_seconds or 1e-9), _MOST_STEPS)
        self._episodes = within(1, steps / (env.episode_steps or steps), 200)
        self._fixture = replace(stage.fixture, first_seed=_FIRST_SEED, max_steps=min(steps, stage.fixture.max_steps))
        self._first_lessons: list[Lessons] = []
        self._play([None], self._first_lessons)

    def rule(self, leaves: int) -> ReadableRule:
        """Of all the trees that were tried, the one that played best, with the limits first."""
        lessons = list(self._first_lessons)
        kinds = (True,) if self._spec.actions.reals else (True, False)
        tried: list[tuple[Tree, Scorecard]] = []
        for _ in range(_ROUNDS):
            lessons = [nest.concatenate(lessons)]
            trees = [fit_tree(lessons[0], leaves, is_ordinal) for is_ordinal in kinds]
            tried += zip(trees, self._play(trees, lessons))
        best, _ = max(tried, key=lambda pair: (-pair[1].compliance.shortfall, pair[1].mean))
        source = RuleSource(best, self._inputs.entries, self._spec.actions, self._mask_holder)
        namespace: dict[str, object] = {}
        exec(compile(source.text, "the readable rule", "exec"), namespace)
        contestant = Contestant([RuleBehaviour(self._spec, "the readable rule")], namespace["rule"])
        return ReadableRule(source.text, source.leaves, contestant)

    @property
    def _mask_holder(self) -> str | None:
        if self._policy["info_mask_width"]:
            return "info"
        return "observation" if self._spec.actions.masks else None

    def _play(self, trees: Sequence[Tree | None], lessons: list[Lessons]) -> list[Scorecard]:
        pupils = [_Pupil(self._teacher, self._inputs, tree) for tree in trees]
        cards = self._stage.play([Contestant([pupil]) for pupil in pupils], self._fixture, self._episodes)
        for pupil, card in zip(pupils, cards):
            if not pupil.lessons:
                raise EnvError(f"no step could be played: {card.episodes[0].failure}")
            lessons += pupil.lessons
        return cards
