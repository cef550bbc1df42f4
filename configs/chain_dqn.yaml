# Compare exploration.type=epsilon_greedy, ez_greedy and rnd. Run it from the checkout's root.
algorithm: dqn
env: examples/sparse_chain.py:SparseChain
stop:
  steps: 200_000
  score: 10
learner:
  gamma: 0.95
replay:
  capacity: 20_000  # a novelty bonus is stored with its transition, so old ones should not linger
exploration: ez_greedy
