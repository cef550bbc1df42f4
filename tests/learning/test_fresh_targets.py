"""Targets that each minibatch gets from the weights that it updates."""

import copy

import numpy as np
import pytest
import torch

from raylearn.algorithms import IMPALA, Estimates
from raylearn.core import nest
from raylearn.learning.batches import Inputs
from raylearn.learning.equations import discounted_sums
from raylearn.learning.learner import UpdateStats
from raylearn.learning.replicas import Replicas
from raylearn.records.messages import Clock
from raylearn.runtime.calls import Payload
from tests.helpers import make_plan, teach, toy, weights_of, work


class Centred(IMPALA):
    """It needs NumPy, writes to what it is given, and returns float64 and a reversed view."""

    class Loss(IMPALA.Loss):
        def targets(self, trajectories):
            assert isinstance(trajectories.values, np.ndarray)
            advantages, returns = super().targets(trajectories)
            trajectories.values[:] = returns
            return Estimates(advantages.astype(float) - np.median(advantages), trajectories.values[::-1].copy()[::-1])


def learn_one_by_one(learner):
    """Each minibatch goes through both stages as a round of its own."""

    def learn(played, clock):
        steps, count = played.valid.shape
        for columns in learner._minibatches(np.arange(count), learner.settings.batch_size // steps):
            first = learner._first_stage(nest.take(played, np.s_[:, columns]))
            learner._update(first.batch, [first.usable], Clock(0))
        return UpdateStats()

    learner._learn_by_sequences = learn


def padded_after_episodes(block):
    """Two of its sequences stop where an episode has terminated."""
    sequences, was_cut = block.sequences, block.sequences.is_cut
    for time, column in np.argwhere(sequences.terminated[:-1])[:2]:
        sequences.valid[time + 1 :, column] = False
    assert not sequences.valid.all()
    observations, states = nest.take((block.cut_observations, block.cut_states), sequences.is_cut[was_cut])
    return block._replace(cut_observations=observations, cut_states=states)


@pytest.mark.parametrize("compiled", [True, False])
@pytest.mark.parametrize(
    ("algorithm", "env", "lstm", "is_padded"),
    [
        (IMPALA, "CartPole-v1", None, False),
        (IMPALA, "Pendulum-v1", 16, False),
        (IMPALA, toy("NestedMasked"), None, True),
        (Centred, "CartPole-v1", None, False),
        (Centred, "CartPole-v1", 16, True),
    ],
)
def test_a_round_learns_what_its_minibatches_would_one_by_one(algorithm, env, lstm, is_padded, compiled):
    """A huge ε makes Adam's step proportional to the gradient."""
    words = "learner.optimizer_epsilon=1 learner.lr=0.1 learner.batch_size=40 impala.rollout_steps=10"
    words += f" rollout.envs_per_worker=4 model.compiled={compiled}"
    plan = make_plan(env, *words.split(), algorithm=algorithm, **{"model.lstm": lstm})
    learner, reference = plan.make_learner(0), plan.make_learner(0)
    learn_one_by_one(reference)
    first = copy.deepcopy(weights_of(learner))
    worked = work(plan.make_worker(0, 0), first, 200)
    if is_padded:
        worked = worked._replace(block=Payload(padded_after_episodes(worked.block.content)))
    learned = teach(learner, worked)
    assert learned.report.samples == worked.block.content.sequences.valid.sum()
    found, expected = learned.weights.content, teach(reference, worked).weights.content
    assert found["version"] == expected["version"] == 5
    moves = [each["parameters"] - first["parameters"] for each in (found, expected)]
    np.testing.assert_allclose(*moves, atol=1e-3 * np.abs(moves[1]).max())


@pytest.mark.parametrize("steps", [1, 2, 3, 8, 21])
def test_tensors_get_the_discounted_sums_of_arrays(steps):
    random = np.random.default_rng(steps)
    terms, factors = random.normal(size=(steps, 5)), random.random((steps, 5)) * (random.random((steps, 5)) > 0.1)
    found = discounted_sums(torch.tensor(terms), torch.tensor(factors))
    np.testing.assert_allclose(found, discounted_sums(terms, factors), atol=1e-5)


def test_a_reversed_view_will_do_as_the_targets_of_a_single_sequence():
    words = "model.compiled=false learner.batch_size=10 impala.rollout_steps=10 rollout.envs_per_worker=2"
    plan = make_plan("CartPole-v1", *words.split(), algorithm=Centred)
    learner = plan.make_learner(0)
    assert teach(learner, work(plan.make_worker(0, 0), weights_of(learner), 20)).report.version == 2


def test_replicas_share_a_minibatch_by_its_steps_without_padding():
    valid = torch.tensor([[True, True], [True, False], [True, False]])
    inputs = Inputs({"observation": torch.zeros(6)}, None, ended=valid, valid=valid.ravel())
    parts = [Replicas(rank, 2, torch.device("cpu"), 1).own_part(torch.arange(2), inputs.steps_in) for rank in (0, 1)]
    assert [part.share for part in parts] == [0.75, 0.25]
