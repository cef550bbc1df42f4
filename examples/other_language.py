"""A simulator in another language that speaks over stdin and stdout, here thermostat.c.

cc -o examples/thermostat examples/thermostat.c
python -m raylearn.train --algo ppo --env examples/other_language.py:Thermostat stop.steps=5e4
"""

import subprocess
from pathlib import Path

import numpy as np
from gymnasium import spaces

from raylearn.envs import Simulation


class Thermostat(Simulation):
    observation_space = spaces.Box(-np.inf, np.inf, (2,))
    action_space = spaces.Discrete(2)

    def __init__(self, program=None):
        self.program = program or Path(__file__).with_name("thermostat")

    def run(self, agent, seed):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen([self.program, str(seed)], **pipes) as process:
            try:
                for line in process.stdout:
                    *temperatures, cost = line.split()
                    agent.reward(-float(cost))
                    if temperatures == ["end"]:
                        return
                    print(agent.act([float(each) for each in temperatures]), file=process.stdin, flush=True)
                raise RuntimeError(f"the simulator stopped early, with status {process.wait()}")
            finally:  # this also runs if raylearn abandons the episode
                process.kill()
