import asyncio
import ctypes
import gc
import random
import subprocess
import sys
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
from raylearn.envs import Simulation
from raylearn.policy.scoring import score_run
from raylearn.settings import plugins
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


def in_tasks(agent):
    async def decide():
        agent.act(0)

    async def model():
        asyncio.get_running_loop().call_soon(agent.act, 0)
        await asyncio.wait([asyncio.create_task(decide()) for _ in range(2)])

    asyncio.run(model())


@pytest.mark.parametrize("loop", [in_simpy, in_c, in_tasks])
def test_a_loop_of_someone_elses_can_be_left_quietly(loop, monkeypatch, caplog):
    reported = []
    monkeypatch.setattr(sys, "unraisablehook", reported.append)

    def run(self, agent, seed):
        try:
            loop(agent)
        finally:
            self.events.append("finally")

    env = simulation(run)()
    env.reset(seed=0)
    env.close()
    gc.collect()  # asyncio reports a task's exception when the task goes
    assert env.events == ["finally", "close"]
    assert (reported, caplog.records, sys.unraisablehook) == ([], [], reported.append)


def modes():
    return torch.is_grad_enabled(), torch.is_inference_mode_enabled(), torch.is_autocast_enabled("cpu")


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode, lambda: torch.autocast("cpu")])
def test_a_mode_of_pytorch_stays_with_the_side_that_entered_it(mode):
    def run(self, agent, seed):
        agent.act(0)
        self.events.append(modes())
        with mode():
            agent.act(0)
            self.events.append(modes())
            agent.act(0)
        torch.set_grad_enabled(False)

    usual, envs = modes(), [simulation(run)() for _ in range(2)]
    for env in envs:
        env.reset(seed=0)
        with mode():
            inside = modes()
            env.step(0)
            assert modes() == inside != usual
    for env in envs * 2:
        assert modes() == usual
        env.step(0)
    assert modes() == usual
    assert [env.events for env in envs] == [[usual, inside]] * 2


def under_asyncio(self, agent, seed):
    async def model():
        for bit in (0, 1, 1):
            await asyncio.sleep(0)
            agent.reward(agent.act(bit) == bit)

    asyncio.run(model())


def under_inference_mode(self, agent, seed):
    with torch.inference_mode():
        for bit in (0, 1, 1):
            agent.reward(agent.act(bit) == bit)


def through_ctypes(self, agent, seed):
    callback = ctypes.CFUNCTYPE(None, ctypes.c_int)(lambda bit: agent.reward(agent.act(bit) == bit))
    for bit in (0, 1, 1):
        callback(bit)


@pytest.mark.parametrize("run", [under_asyncio, under_inference_mode, through_ctypes])
def test_several_copies_learn_quietly_whatever_they_run_under(train, run, monkeypatch, caplog):
    reported = []
    monkeypatch.setattr(sys, "unraisablehook", reported.append)
    words = ["stop.steps=1000", "learner.lr=1e-2", "model.compiled=false", "evaluation.confirm_steps=0"]
    summary = train(simulation(run), *words, algorithm="ppo", deterministic=True).summary
    gc.collect()
    assert (summary["best_score"], summary["restarts"], reported) == (3, 0, [])
    assert [record for record in caplog.records if record.name == "asyncio"] == []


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
