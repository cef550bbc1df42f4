"""Starting at a teacher: imitating its steps, asking a rule about the imitation's own, and checking the result."""

from collections.abc import Sequence
from itertools import zip_longest
from typing import NamedTuple

import numpy as np

from raylearn.core import nest
from raylearn.core.logging import log
from raylearn.learning.demonstrations import Demonstrations
from raylearn.learning.imitation import ROUNDS, Imitation, with_states
from raylearn.learning.learner import InitialState
from raylearn.models.network import make_network
from raylearn.models.spec import ModelSpec
from raylearn.records.experience import Experience
from raylearn.records.messages import Weights
from raylearn.rollout.task import Task
from raylearn.training.classroom import Classroom, asked_steps

_ASKING_ROUNDS = (4, 7, 10, 13)
"""Before these, the imitation plays. It does so once more at the end, for the check alone."""
_GOOD_AGREEMENT = 0.85
_CHECKED_STEPS = 2000


class Taught(NamedTuple):
    starts: list[InitialState]
    calls: int
    """The simulator's steps that the imitation has played."""


def teach(tasks: Sequence[Task], demonstrations: Sequence[Demonstrations], starts: Sequence[InitialState]) -> Taught:
    """There are demonstrations for each policy. A policy that has only seen the states that a rule visits does not
    know what to do after its own first mistake."""
    settings = demonstrations[0].settings
    each = zip_longest(tasks, demonstrations, starts)
    imitations = [Imitation(task, own, start) for task, own, start in each]
    if not settings.updates:
        return Taught([imitation.result() for imitation in imitations], calls=0)
    lesson_steps = asked_steps(settings) // (len(_ASKING_ROUNDS) + 1)
    with Classroom(tasks, settings) as classroom:
        for number in range(ROUNDS):
            if lesson_steps and number in _ASKING_ROUNDS:
                lessons = classroom.ask([imitation.weights for imitation in imitations], lesson_steps, number)
                for imitation, steps in zip(imitations, lessons):
                    if steps is not None:
                        imitation.add(steps)
            for imitation in imitations:
                imitation.learn(number)
        if lesson_steps:
            unseen = classroom.ask([imitation.weights for imitation in imitations], lesson_steps, ROUNDS)
            for task, imitation, steps in zip(tasks, imitations, unseen):
                if steps is not None:
                    _tell_of_check(task, imitation, steps)
        return Taught([imitation.result() for imitation in imitations], classroom.step_calls)


def agreement(model: ModelSpec, weights: Weights, steps: Experience) -> float:
    """The share of the teacher's choices that the greedy policy makes too. For reals it is the share of their variance
    that it explains, and for an action of several parts their mean."""
    steps = with_states(model, steps, weights)
    steps = steps.take(np.unique(np.linspace(0, len(steps) - 1, _CHECKED_STEPS).astype(np.int64)))
    network = make_network(model)
    network.load(weights)
    chosen = []
    for rows in np.array_split(np.arange(len(steps)), -(-len(steps) // 64)):  # pictures and sets take much memory
        outputs, _ = network.forward(nest.take(steps.observations, rows), nest.take(steps.states, rows))
        chosen.append(model.read(outputs, nest.take(steps.mask, rows)).policy.mode())
    shares = []
    for (_, own), (_, taught) in zip(nest.leaves(nest.concatenate(chosen)), nest.leaves(steps.actions)):
        if taught.dtype.kind == "f":  # a real is on a scale of about 1, so a rule that hardly varies is easy to meet
            shares.append(max(0.0, 1 - np.square(own - taught).mean() / max(taught.var(0).mean(), 0.01)))
        else:
            shares.append(np.mean(own == taught))
    return float(np.mean(shares))


def _tell_of_check(task: Task, imitation: Imitation, unseen: Experience) -> None:
    on_unseen = agreement(task.model, imitation.weights, unseen)
    who = f"the imitation for {task.policy!r}" if task.policy else "the imitation"
    what = "explains {:.0%} of the variance of" if task.model.actions.reals else "chooses {:.0%} of"
    words = f"In {len(unseen):,} steps of its own that it had not learned from, {who} {what} the rule's actions"
    if on_unseen >= _GOOD_AGREEMENT:
        log.info("%s", words.format(on_unseen))
        return
    on_seen = agreement(task.model, imitation.weights, imitation.steps)
    if on_seen >= _GOOD_AGREEMENT:
        cause = "so it needs more examples; raise demonstrations.steps"
    else:
        cause = "so the rule is random, reads something that is not in the observation, or is too intricate for the "
        cause += "model and demonstrations.updates"
    log.warning(
        "%s. It has %.0f%% on the steps that it learned from, %s", words.format(on_unseen), 100 * on_seen, cause
    )
