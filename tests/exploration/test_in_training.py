import numpy as np
import pytest

import raylearn
from raylearn.exploration import EpsilonGreedy
from raylearn.exploration.base import BUILT_IN
from raylearn.records.messages import Clock
from tests.helpers import ROOT, fresh_mean, make_plan, matching, rows, teach, toy, weights_of, work

DISCRETE_ONLY = {"epsilon_greedy", "per_worker_epsilon_greedy", "ez_greedy", "soft_q"}
CONTINUOUS_ONLY = {"gaussian_noise", "ornstein_uhlenbeck"}
BRIEF = {
    "dqn": ["stop.steps=4000", "rollout.block_steps=256"],
    "a3c": ["a3c.rollout_steps=2", "rollout.block_steps=48", "stop.steps=8000"],
    "ppo": ["ppo.rollout_steps=8", "learner.batch_size=64", "stop.steps=6000", "rollout.workers=2"],
    "impala": ["impala.rollout_steps=2", "rollout.block_steps=64", "learner.batch_size=16", "stop.steps=8000"],
    "sac": ["stop.steps=1500"],
}


def refusal(algorithm, kind, strategy):
    is_discrete = kind not in ("box", "mixed")
    if algorithm == "sac" and kind != "box":
        return "needs continuous actions"
    if not is_discrete and (algorithm == "dqn" or strategy in DISCRETE_ONLY):
        return "needs discrete actions"
    if strategy in CONTINUOUS_ONLY and kind != "box":
        return "needs continuous actions"
    leaves_actions_out = strategy in ("ez_greedy", "noisy_nets") or (strategy == "random" and not is_discrete)
    if algorithm not in ("dqn", "sac") and leaves_actions_out:
        return "no chance"
    return None


# MultiBinary is MultiDiscrete to a strategy, and IMPALA has PPO's flow and A3C's gradient.
KINDS = {algorithm: ["discrete", "multi_discrete", "box", "mixed"] for algorithm in BRIEF} | {
    "impala": ["discrete", "box"]
}
PAIRINGS = [(algorithm, kind, strategy) for algorithm in BRIEF for kind in KINDS[algorithm] for strategy in BUILT_IN]
PAIRINGS += [(algorithm, "multi_binary", "epsilon_greedy") for algorithm in BRIEF]
PAIRINGS += [("impala", kind, "stochastic_sampling") for kind in ("multi_discrete", "mixed")]


def path_of(algorithm, kind, strategy):
    """Strategies act alike for every algorithm of a family, and an algorithm learns alike from most strategies."""
    family = "policy gradients" if algorithm in ("a3c", "ppo", "impala") else algorithm
    return {(family, strategy, kind in ("box", "mixed")), (algorithm, kind)}


def covering_every_path(pairings):
    covered = set()
    for pairing in sorted(pairings, key=lambda pairing: (pairing[0] != "ppo", pairing[1] != "discrete")):
        if not path_of(*pairing) <= covered:
            covered |= path_of(*pairing)
            yield pairing


ALLOWED = [pairing for pairing in PAIRINGS if not refusal(*pairing)]
TRAINED = list(covering_every_path(ALLOWED))


@pytest.mark.parametrize(("algorithm", "kind", "strategy"), [each for each in PAIRINGS if each not in TRAINED])
def test_every_pairing_plays_or_is_refused(algorithm, kind, strategy):
    settings = {"algorithm": algorithm, "exploration": strategy, "deterministic": True}
    if reason := refusal(algorithm, kind, strategy):
        with pytest.raises(raylearn.InputError, match=reason):
            make_plan(matching(kind), **settings)
        return
    plan = make_plan(matching(kind), *BRIEF[algorithm], "model.hidden=[16]", **settings)
    learner, worker = plan.make_learner(0), plan.make_worker(0, 0)
    worked = work(worker, weights_of(learner), 256)
    assert worked.report.steps >= 256
    if not plan.make_parts().has_replay:
        assert teach(learner, worked).report.version > 0
        assert np.isfinite(weights_of(learner)["parameters"]).all()


@pytest.mark.parametrize(("algorithm", "kind", "strategy"), TRAINED)
def test_every_path_learns(train, algorithm, kind, strategy):
    common = ["learner.lr=3e-3", "learner.lr_decay=false", "model.hidden=[16]", "evaluation.episodes=8"]
    common += ["evaluation.every_steps=1000", "evaluation.confirm_steps=32", "deterministic=true", "stop.score=-0.1"]
    run = train(matching(kind), *BRIEF[algorithm], *common, algorithm=algorithm, exploration=strategy).path
    assert fresh_mean(run, 20) > -0.4  # acting at random scores below -1.2


class Spy(EpsilonGreedy):
    def metrics(self, timestep):
        return {f"saw_{self.seen}": 1}

    def explore(self, distribution, timestep):
        self.seen = type(distribution.logits).__module__.partition(".")[0]
        return super().explore(distribution, timestep)


@pytest.mark.parametrize(
    ("override", "package"),
    [
        ("seed=0", "numpy"),
        ("model.compiled=false", "torch"),
        ("exploration.framework=torch", "torch"),
        ("exploration.framework=tf", "tensorflow"),
    ],
)
def test_the_framework_really_switches(train, override, package):
    result = train(toy("Bandit"), override, "stop.steps=200", "evaluation.episodes=0", exploration={"type": Spy})
    assert rows(result.path)[-1][f"saw_{package}"] == 1


def test_rnd_shares_one_predictor_and_leaves_scores_alone():
    plan = make_plan(
        "examples.sparse_chain:SparseChain", "rollout.workers=2", "exploration.inner=random", exploration="rnd"
    )
    learner, (visitor, other) = plan.make_learner(0), (plan.make_worker(index, index) for index in range(2))
    for _ in range(20):
        report, _, stats = work(visitor, weights_of(learner), 1024)
        learner.learn([], [stats], Clock(0))
        assert all(episode.score <= 0.061 for episode in report.episodes)
    other.explorers[0].load(weights_of(learner))
    rollout = other.collect(16, 0)[0]
    rollout.rewards[:], rollout.next_observations["observation"][:] = 0, np.repeat([0, 28], 8)
    bonus = other.explorers[0].exploration.process_rollout(rollout, 0).rewards
    assert bonus[-1] > 20 * bonus[0] > 0


def test_parameter_noise_reaches_its_target_and_spares_the_values():
    inner = "exploration.inner={type: epsilon_greedy, epsilon: 0}"
    plan = make_plan(
        "CartPole-v1",
        inner,
        "exploration.initial_std=1e-7",
        "exploration.adaptation=0.1",
        exploration="parameter_noise",
    )
    weights, worker = weights_of(plan.make_learner(0)), plan.make_worker(0, 0)
    changed = []
    for _ in range(600):
        worker.explorers[0].load(weights)
        rollout = worker.collect(64, 0)[0]
        changed.append(np.mean(rollout.actions != rollout.outputs[:, :2].argmax(1)) > 0.1)
    assert not any(changed[:10])
    assert 0.4 < np.mean(changed[300:]) < 0.6
    np.testing.assert_allclose(
        rollout.outputs, worker.explorers[0].network.forward(rollout.observations, None)[0], atol=1e-6
    )


@pytest.mark.parametrize(("strategy", "finds_goal"), [("epsilon_greedy", False), ("ez_greedy", True), ("rnd", True)])
def test_the_sparse_chain(tmp_path, strategy, finds_goal):
    overrides = [f"exploration.type={strategy}", f"output={tmp_path}/run", "runtime=local", "deterministic=true"]
    overrides += ["evaluation.confirm_steps=0", *["stop.steps=50000"] * (not finds_goal)]
    config = raylearn.load_config(
        ROOT / "configs/chain_dqn.yaml", *overrides, "env.id=examples.sparse_chain:SparseChain"
    )
    assert (fresh_mean(raylearn.run(config).path, 1) >= 10) == finds_goal


def test_parameter_noise_does_not_count_changes_among_illegal_actions():
    plan = make_plan(toy("Masked"), exploration="parameter_noise")
    worker = plan.make_worker(0, 0)
    worker.explorers[0].load(weights_of(plan.make_learner(0)))
    rollout = worker.collect(32, 0)[0]
    rollout.mask[:] = [True, True, False]
    rollout.outputs[:], rollout.behaviour_outputs[:] = [1, 0, 0, 0], [1, 0, 9, 0]
    before = worker.explorers[0].exploration.std
    worker.explorers[0].exploration.process_rollout(rollout, 0)
    assert worker.explorers[0].exploration.std > before
