"""A SimPy model that owns its loop, and asks for a team whenever someone calls. It needs `pip install simpy`.

python -m raylearn.train --env examples/call_centre.py:CallCentre
python -m raylearn.evaluate RUN --episodes 50 --against examples/call_centre.py:rule
"""

import random

import numpy as np
import simpy
from gymnasium import spaces

from raylearn.envs import Simulation

MINUTES = np.array([[3.0, 9.0, 6.0], [8.0, 4.0, 6.0], [12.0, 12.0, 7.0]])  # [kind of call, team]
STAFF, SHIFT, DOLLARS_A_MINUTE = (2, 2, 3), 480, (1.0, 1.0, 3.0)


def simulate(route, seed):
    """Knows nothing of raylearn. Returns the shift's cost; `route` gets the state and the cost so far."""
    rng, sim = random.Random(seed), simpy.Environment()
    teams = [simpy.Resource(sim, staff) for staff in STAFF]
    books = {"cost": 0.0, "rate": 0.0, "at": 0.0}

    def book(change):
        books["cost"] += books["rate"] * (sim.now - books["at"])
        books["rate"], books["at"] = books["rate"] + change, sim.now

    def call(kind, effort):
        book(DOLLARS_A_MINUTE[kind])
        state = {"kind": kind, "minute": sim.now, "present": [team.count + len(team.queue) for team in teams]}
        team = route(state, books["cost"])
        with teams[team].request() as turn:
            yield turn
            yield sim.timeout(effort * MINUTES[kind, team])
        book(-DOLLARS_A_MINUTE[kind])

    def arrivals():
        while sim.now < SHIFT:
            yield sim.timeout(rng.expovariate(1.1 + 0.4 * np.sin(2 * np.pi * sim.now / SHIFT)))
            sim.process(call(rng.choices(range(3), (0.45, 0.3, 0.25))[0], rng.expovariate(1)))

    sim.process(arrivals())
    sim.run()
    return books["cost"]


def rule(observation, state):
    """The caller's own team, unless two wait there already and the general team has someone free."""
    kind, present = int(state["kind"]), state["present"]
    return 2 if present[kind] >= STAFF[kind] + 2 and present[2] < STAFF[2] else kind


class CallCentre(Simulation):
    """The simulator's state does not say which kinds of call each team has, so the observation counts the latest calls
    that went to each. An untrained policy lets queues grow to hundreds, and logarithms keep short ones distinct."""

    observation_space = spaces.Dict(
        kind=spaces.Discrete(3),
        minute=spaces.Box(0, np.inf, ()),
        present=spaces.Box(0, np.inf, (3,)),
        calls=spaces.Box(0, np.inf, (3, 3)),
    )
    action_space = spaces.Discrete(3)

    def run(self, agent, seed):
        paid, sent = 0.0, [[], [], []]

        def route(state, cost):
            nonlocal paid
            agent.reward(paid - cost)
            paid = cost
            queues = [kinds[len(kinds) - count :] for kinds, count in zip(sent, state["present"])]
            calls = [[queue.count(kind) for kind in range(3)] for queue in queues]
            team = agent.act(state | {"present": np.log1p(state["present"]), "calls": np.log1p(calls)}, info=state)
            sent[team].append(state["kind"])
            return team

        total = simulate(route, seed)
        agent.reward(paid - total)
