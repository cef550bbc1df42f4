"""A courier picks the next junction on the way to a goal, in a new road network each time.

    python -m raylearn.train --env examples/routing.py:Routing model.choose_from=network
    python -m raylearn.evaluate RUN --against examples/routing.py:shortest_path 'env.kwargs.junctions=[24,36]'

A junction shows only whether the courier or the goal is there, so the way can be found only through the edges.
"""

import gymnasium
import numpy as np
from gymnasium import spaces
from scipy.sparse.csgraph import dijkstra

MOST_MOVES = 20


class Routing(gymnasium.Env):
    """The reward is minus the minutes on the road. Roads go both ways, and each is listed once."""

    def __init__(self, junctions=(8, 12)):
        self.junctions = junctions
        self.observation_space = spaces.Dict(
            network=spaces.Graph(node_space=spaces.Box(0, 1, (2,)), edge_space=spaces.Box(1, 3, (1,))),
            action_mask=spaces.MultiBinary(junctions[1]),
        )
        self.action_space = spaces.Discrete(junctions[1])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        random = self.np_random
        self.count = int(random.integers(self.junctions[0], self.junctions[1] + 1))
        # A random tree connects them all, and further roads bring each junction to three on average.
        roads = {(int(random.integers(later)), later) for later in range(1, self.count)}
        while len(roads) < 1.5 * self.count:
            roads.add(tuple(sorted(random.choice(self.count, 2, replace=False).tolist())))
        self.links = random.permuted(random.permutation(self.count)[np.array(sorted(roads))], axis=1)
        self.minutes = random.uniform(1, 3, (len(roads), 1)).astype(np.float32)
        self.table = minutes_table(self.count, self.links, self.minutes)
        self.here, self.goal = random.choice(self.count, 2, replace=False)
        self.fewest_minutes = dijkstra(self.table, indices=self.goal)[self.here]
        self.minutes_driven, self.moves = 0.0, 0
        return self.observe(), {}

    def observe(self):
        nodes = np.zeros((self.count, 2), np.float32)
        nodes[self.here, 0] = nodes[self.goal, 1] = 1
        mask = np.zeros(self.action_space.n, np.int8)
        mask[: self.count] = self.table[self.here] > 0
        return {"network": spaces.GraphInstance(nodes, self.minutes, self.links), "action_mask": mask}

    def step(self, action):
        minutes, self.here = float(self.table[self.here, action]), action
        self.minutes_driven, self.moves = self.minutes_driven + minutes, self.moves + 1
        has_arrived = bool(self.here == self.goal)
        info = {"arrived": has_arrived, "detour": self.minutes_driven / self.fewest_minutes}
        return self.observe(), -minutes, has_arrived, self.moves == MOST_MOVES, info


def minutes_table(count, links, minutes):
    table = np.zeros((count, count))
    table[links[:, 0], links[:, 1]] = table[links[:, 1], links[:, 0]] = minutes[:, 0]
    return table


def shortest_path(observation, info=None):
    """Dijkstra's answer, which no policy can beat."""
    nodes, minutes, links = observation["network"]
    table, (here, goal) = minutes_table(len(nodes), links, minutes), nodes.argmax(0)
    return int(np.where(table[here] > 0, table[here] + dijkstra(table, indices=goal), np.inf).argmin())
