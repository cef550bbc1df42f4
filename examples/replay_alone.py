"""The prioritized replay in a loop of your own: here, fitting a table of values.

python examples/replay_alone.py
"""

import numpy as np

from raylearn.replay import PrioritizedReplay

generator = np.random.default_rng(0)
truth, estimate = generator.normal(size=100), np.zeros(100)

replay = PrioritizedReplay(10_000, alpha=0.6, beta={"type": "linear", "start": 0.4, "end": 1, "steps": 500})
states = generator.integers(100, size=5000)
replay.add({"state": states, "value": truth[states]})

for step in range(500):
    sample = replay.sample(32, step)
    errors = sample.batch["value"] - estimate[sample.batch["state"]]
    estimate[sample.batch["state"]] += 0.5 * sample.weights * errors
    replay.update_priorities(sample.ids, errors)

print(f"largest error: {np.abs(truth - estimate).max():.4f}")
