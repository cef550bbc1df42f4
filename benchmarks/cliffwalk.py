"""Prioritized against uniform replay on the Blind Cliffwalk (Schaul et al. 2016, section 3.1 and appendix B.1).

In each of n states one action leads on and the other ends the episode; only the last step pays. The replay
holds every transition of all 2ⁿ action sequences, and tabular Q-learning replays one at a time.
"""

import statistics

import numpy as np

from raylearn.replay import PrioritizedReplay

STEP_SIZE, TOLERANCE = 0.25, 1e-3


def updates_to_learn(states, alpha, seed):
    random, gamma = np.random.default_rng(seed), 1 - 1 / states
    # Each action of state s is tried in 2^(n − 1 − s) of the sequences. Action 1 leads on.
    pairs = [(state, action) for state in range(states) for action in (0, 1) for _ in range(2 ** (states - 1 - state))]
    replay = PrioritizedReplay(len(pairs), alpha=alpha, beta=0, epsilon=1e-6, seed=seed)
    replay.add(random.permutation(pairs))
    truth = np.stack([np.zeros(states), gamma ** np.arange(states)[::-1]], 1)
    q, updates = random.normal(0, 0.1, (states, 2)), 0
    while np.square(q - truth).mean() >= TOLERANCE:
        sample = replay.sample(1)
        state, action = sample.batch[0]
        target = 0 if action == 0 else 1 if state == states - 1 else gamma * q[state + 1].max()
        error = target - q[state, action]
        q[state, action] += STEP_SIZE * error
        replay.update_priorities(sample.ids, [error])
        updates += 1
    return updates


if __name__ == "__main__":
    print("| states | transitions | uniform | prioritized | ratio |\n" + "| --- " * 5 + "|")
    for states in (4, 6, 8, 10, 12):
        uniform, prioritized = (
            statistics.median(updates_to_learn(states, alpha, seed) for seed in range(5)) for alpha in (0, 1)
        )
        transitions = 2 ** (states + 1) - 2
        print(
            f"| {states} | {transitions:,} | {uniform:,} | {prioritized:,} | {uniform / prioritized:.1f}× |", flush=True
        )
