import ctypes
import random
import subprocess
import threading
from contextlib import suppress

import numpy as np
import psutil
import pytest
import simpy
import torch
from gymnasium import spaces
from gymnasium.utils.env_checker import check_env

import raylearn
from raylearn.core import plugins
from raylearn.envs import Simulation
from raylearn.policy.scoring import score_run
from tests.helpers import BRIEFEST, ROOT, rows


class Echo(Simulation):
    """Pays 1 for repeating each of three bits, and 10 at the start."""

    observation_space = action_space = spaces.Discrete(2)

    def __init__(self):
        self.events = []

    def run(self, agent, seed):
        try:
            agent.reward(10)
            for bit in np.random.default_rng(seed).integers(2, size=3):
                is_right = agent.act(bit) == bit
                agent.reward(is_right / 2)
                agent.reward(np.float32([is_right / 2]))
            return {"is_success": is_right}
        finally:
            self.events.append("finally")

    def close(self):
        self.events.append("close")


def simulation(run):
    return type("Mine", (Echo,), {"run": run})


def test_rewards_add_up_until_the_next_action_or_the_end():
    env = Echo()
    bit, steps = env.reset(seed=1)[0], []
    for _ in range(3):
        bit, *step = env.step(bit)
        steps.append(step)
    assert steps == [[11, False, False, {}], [1, False, False, {}], [1, True, False, {"is_success": True}]]
    check_env(Echo(), skip_render_check=True)


def test_an_abandoned_episode_runs_its_finally_blocks():
    env = Echo()
    env.reset(seed=0)
    env.reset()
    assert env.events == ["finally"]
    env.close()
    assert env.events == ["finally", "finally", "close"]


def test_episodes_that_take_turns_have_the_global_generators_and_grad_mode_to_themselves():
    def run(self, agent, seed):
        random.seed(seed)
        with torch.no_grad():
            for _ in range(3):
                agent.act(int(torch.is_grad_enabled()))
                agent.reward(random.random())

    envs, before = [simulation(run)() for _ in range(2)], random.getstate()
    for env in envs:
        env.reset(seed=5)
    steps = [[env.step(0)[:2] for env in envs] for _ in range(2)]
    alone = random.Random(5)
    assert steps == [[(0, alone.random())] * 2 for _ in range(2)]
    assert torch.is_grad_enabled() and random.getstate() == before
    for env in envs:
        env.close()


def in_simpy(agent):
    def process():
        yield world.timeout(agent.act(0))

    world = simpy.Environment()
    world.process(process())
    world.run()


def in_c(agent):
    compare = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p)(lambda *_: agent.act(0))
    ctypes.CDLL(None).qsort((ctypes.c_int * 4)(), 4, 4, compare)


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("loop", [in_simpy, in_c])
def test_a_loop_of_someone_elses_can_be_left(loop):
    def run(self, agent, seed):
        try:
            loop(agent)
        finally:
            self.events.append("finally")

    env = simulation(run)()
    env.reset(seed=0)
    env.close()
    assert env.events == ["finally", "close"]


def test_an_exception_is_a_fault_with_its_own_traceback(train, capsys):
    def run(self, agent, seed):
        for _ in range(30):
            agent.act(0)
        if seed % 3 == 0:
            raise KeyError("no such valve")

    summary = train(
        simulation(run),
        "stop.steps=400",
        "rollout.envs_per_worker=1",
        "evaluation.episodes=0",
        "faults.max_restarts=99",
    ).summary
    assert summary["restarts"] and 'raise KeyError("no such valve")' in capsys.readouterr().err


def from_another_thread(self, agent, seed):
    def ask():
        with suppress(Exception):
            agent.act(0)

    (thread := threading.Thread(target=ask)).start()
    thread.join()


@pytest.mark.parametrize(
    ("run", "message"), [(lambda *_: None, "without calling agent.act"), (from_another_thread, "own thread")]
)
def test_a_simulation_that_cannot_work_gets_one_message(train, run, message):
    with pytest.raises(raylearn.InputError, match=message):
        train(simulation(run))


def test_it_learns(train):
    run = train(Echo, "stop.steps=2000", "evaluation.confirm_steps=0", algorithm="ppo", deterministic=True).path
    assert rows(run)[-1]["evaluation_score"] == 13


def test_the_call_centre_scores_as_its_simulator_does(train):
    example = ROOT / "examples/call_centre.py"
    run = train(f"{example}:CallCentre", *BRIEFEST).path
    scores = score_run(str(run), episode_count=2, max_steps=10_000, rivals=[f"{example}:rule"]).rivals
    module = plugins.import_module(str(example))
    assert scores[f"{example}:rule"].scores == pytest.approx(
        [-module.simulate(lambda state, cost: module.rule(None, state), seed) for seed in (0, 1)]
    )


def test_a_program_in_another_language_leaves_no_process(train, tmp_path):
    subprocess.run(["cc", "-o", tmp_path / "thermostat", ROOT / "examples/thermostat.c"], check=True)
    env = {"id": f"{ROOT}/examples/other_language.py:Thermostat", "kwargs": {"program": tmp_path / "thermostat"}}
    run = train(env, *BRIEFEST, "rollout.envs_per_worker=2").path
    assert rows(run)[-1]["episode_length"] == 48
    assert "thermostat" not in [child.name() for child in psutil.Process().children()]
