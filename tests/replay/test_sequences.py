"""R2D2's sequences, from the worker through replay to the loss."""

from collections import Counter

import numpy as np
import pytest
import torch

from raylearn.core import nest
from raylearn.models.model import Model
from raylearn.models.tensors import to_tensors
from raylearn.records.messages import Clock
from raylearn.replay.shard import ReplayShard
from raylearn.runtime.calls import Payload
from tests.helpers import make_plan, recorded, toy, weights_of, work

CASES = {
    "plain": (toy("Episodic"), []),
    "no burn-in": (toy("Episodic"), ["dqn.burn_in_steps=0", "dqn.sequence_steps=1"]),
    "long burn-in": (toy("Episodic"), ["dqn.burn_in_steps=7", "dqn.sequence_steps=3", "dqn.n_step=5"]),
    "stacked": (toy("Episodic"), ["env.frame_stack=3", "env.previous_action=true", "env.previous_reward=true"]),
    "asynchronous": (toy("Episodic"), ["rollout.vector=subprocess", "rollout.ready_envs=1", "rollout.processes=2"]),
}


def filled(env, overrides, blocks=12):
    """With weights that do not change, so that stored states and burn-in must both give the acting state."""
    sizes = ["model.lstm=5", "model.hidden=[6]", "dqn.sequence_steps=4", "dqn.burn_in_steps=3", "learner.batch_size=8"]
    plain = ["learner.lr=0", "learner.gamma=0.9", "learner.normalize_returns=false", "replay.alpha=0"]
    plan = make_plan(env, *sizes, *plain, "model.normalize_observations=false", "rollout.envs_per_worker=2", *overrides)
    learner, worker = plan.make_learner(0), plan.make_worker(0, 0)
    for name, seed in (("parameters", 0), ("target", 0)):
        noise = np.random.default_rng(seed).normal(0, 0.5, learner.engine.size)
        learner.engine.write(name, noise.astype(np.float32))
    shard = ReplayShard(plan.replay, plan.make_parts().items(plan.task).layout, 0)
    played = recorded(worker)
    try:
        worked = [work(worker, weights_of(learner), (2, 6, 30)[number % 3]) for number in range(blocks)]
    finally:
        worker.close()
    shard.exchange([each.block for each in worked], [], 0, 0)
    return plan, learner, shard, worked, played


def textbook_errors(plan, played):
    """By the value of each step's first reward, which is unique: its errors over 1 to n steps."""
    steps = nest.concatenate([vars(rollout) for rollout in played])
    spec, errors = plan.task.model, {}
    q = spec.read(steps["outputs"], steps["mask"]).q_of(steps["actions"])
    next_values = spec.read(steps["next_outputs"], spec.actions.mask(steps["next_observations"])).value
    for env in (0, 1):
        rows = np.flatnonzero(steps["env_ids"] == env)
        for position, first in enumerate(rows):
            total, errors[steps["rewards"][first]] = 0, []
            for k, row in enumerate(rows[position : position + plan.make_parts().n_step]):
                total += 0.9**k * steps["rewards"][row]
                bootstrap = 0 if steps["terminated"][row] else 0.9 ** (k + 1) * next_values[row]
                errors[steps["rewards"][first]].append(total + bootstrap - q[first])
                if steps["ended"][row]:
                    break
    return errors


@pytest.mark.parametrize("case", CASES)
def test_the_learner_sees_what_acting_saw_and_every_step_is_stored(case):
    plan, learner, shard, worked, played = filled(*CASES[case])
    expected, kind = textbook_errors(plan, played), plan.make_parts().items(plan.task)
    items = shard.exchange([], [], len(shard), 0).drawn.content.items
    batch = kind.batch(items, np.ones(len(shard)), 1.0, None)
    parts = np.array_split(np.random.default_rng(0).permutation(len(shard)), 3)
    errors = sum(learner.engine.differentiate(batch, part, 0).errors for part in parts)
    errors, seen = errors.reshape(-1, len(shard)), Counter()
    for column, length in enumerate(items["steps"]):
        assert batch.weights.reshape(errors.shape)[:, column].tolist() == [t < length for t in range(len(errors))]
        rewards = items["rewards"][column, :length]
        wanted = [expected[reward][: length - time][-1] for time, reward in enumerate(rewards)]
        np.testing.assert_allclose(errors[:length, column], wanted, atol=1e-4)
        priority = 0.9 * np.abs(wanted).max() + 0.1 * np.abs(wanted).mean()
        assert kind.errors(items, errors.ravel())[column] == pytest.approx(priority, abs=1e-4)
        seen.update(rewards)
    assert len(seen) == sum(each.report.samples for each in worked) >= len(expected) - 2 * 3
    assert max(seen.values()) <= 3
    assert any(rollout.terminated.any() for rollout in played)
    assert any((rollout.ended & ~rollout.terminated).any() for rollout in played)


@pytest.mark.parametrize("case", ["plain", "stacked"])
def test_each_observation_is_sent_once(case):
    _, _, _, worked, played = filled(*CASES[case])
    episodes = 2 + sum(rollout.ended.sum() for rollout in played)
    assert sum(len(each.block.content.frames.frames) for each in worked) <= sum(map(len, played)) + episodes


def test_both_networks_burn_in_without_a_gradient():
    plan, learner, shard, _, _ = filled(*CASES["plain"])
    drawn = shard.exchange([], [], len(shard), 0).drawn.content.items
    item = nest.take(drawn, np.flatnonzero((drawn["burn_in_steps"] == 3) & (drawn["steps"] == 4))[:1])
    batch, engine = plan.make_parts().items(plan.task).batch(item, np.ones(1), 1.0, None), learner.engine
    online, target = Model(plan.task.model, 1), Model(plan.task.model, 2)
    for name, model in (("parameters", online), ("target", target)):
        model.flat *= 3
        engine.write(name, model.flat.numpy())

    def unrolled(model):
        state, outputs = torch.tensor(item["state"]), []
        for time in range(3):
            state = model(to_tensors(nest.take(batch.observations.burn_in.leaves, time)), state)[1].detach()
        for time in range(5):
            output, state = model(to_tensors(nest.take(batch.observations.leaves, np.s_[time : time + 1])), state)
            outputs.append(output)
        return plan.task.model.read(torch.cat(outputs), torch.tensor(batch.observations.mask)).q

    q, target_q, loss = unrolled(online), unrolled(target).detach(), 0
    for time, later in enumerate(batch.next_observations.times[:4]):
        goal = batch.returns[time] + batch.discounts[time] * target_q[later, q[later].argmax()]
        loss = loss + 0.5 * (goal - q[time, batch.actions[time]]) ** 2 / 5
    engine.differentiate(batch, np.arange(1), 0)
    np.testing.assert_allclose(engine.read("gradient"), online.gradient(loss), atol=1e-5)


def test_a_wrapped_replay_and_its_snapshot_hold_only_whole_sequences():
    plan, learner, shard, _, played = filled(toy("Episodic"), ["replay.capacity=60", "rollout.block_steps=2"], 150)
    restored = ReplayShard(plan.replay, plan.make_parts().items(plan.task).layout, 0)
    restored.load_state_dict(shard.state_dict())
    drawn, again = (each.exchange([], [], 20, 0).drawn.content for each in (shard, restored))
    np.testing.assert_equal(drawn, again)
    expected = textbook_errors(plan, played)
    (errors,) = learner.learn([Payload(drawn)], [], Clock(0)).errors.content
    for error, rewards, length in zip(errors.errors, drawn.items["rewards"], drawn.items["steps"]):
        sizes = np.abs([expected[reward][: length - time][-1] for time, reward in enumerate(rewards[:length])])
        assert error == pytest.approx(0.9 * sizes.max() + 0.1 * sizes.mean(), abs=1e-4)
