"""d3rlpy's IQL, or for choices its CQL, with their defaults and its scalers, for 10,000 updates."""

import json
import sys
import time

import d3rlpy
import numpy as np
import torch
from d3rlpy.preprocessing import MinMaxActionScaler, StandardObservationScaler, StandardRewardScaler

if __name__ == "__main__":
    section, (states, choices, seed), output = json.loads(sys.argv[1]), map(int, sys.argv[2:5]), sys.argv[5]
    torch.set_num_threads(1)
    d3rlpy.seed(seed)
    began_at = time.process_time()
    table = np.genfromtxt(section["source"], delimiter=",", names=True, dtype=None, filling_values=-1e9)
    table = table[table[section["action"][0]] > -1e8]
    observations, actions = (
        np.column_stack([table[name] for name in section[key]]) for key in ("observation", "action")
    )
    scalers = {"reward_scaler": StandardRewardScaler()}
    if states:
        observations = np.arange(states) == observations
    else:
        scalers["observation_scaler"] = StandardObservationScaler()
    terminals = table["terminated"] if "terminated" in section else np.zeros(len(table), bool)
    timeouts = (np.diff(table[section["episode"]], append=-1) != 0) & ~terminals
    if choices:
        kind = {"action_space": d3rlpy.ActionSpace.DISCRETE, "action_size": choices}
        algorithm = d3rlpy.algos.DiscreteCQLConfig(**scalers).create()
    else:
        kind, actions = {"action_space": d3rlpy.ActionSpace.CONTINUOUS}, np.float32(actions)
        algorithm = d3rlpy.algos.IQLConfig(action_scaler=MinMaxActionScaler(), **scalers).create()
    rewards = np.float32(table[section["reward"]])
    dataset = d3rlpy.dataset.MDPDataset(np.float32(observations), actions, rewards, terminals, timeouts, **kind)
    algorithm.fit(dataset, 10_000, show_progress=False, logger_adapter=d3rlpy.logging.NoopAdapterFactory())
    algorithm.save_policy(output)
    print(round(time.process_time() - began_at, 1))
