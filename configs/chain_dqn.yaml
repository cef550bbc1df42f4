# Compare exploration.type=epsilon_greedy, ez_greedy and rnd. Run it from the checkout's root.
algorithm: dqn
env:
  id: examples/sparse_chain.py:SparseChain
stop:
  steps: 100_000
  score: 0.8
exploration:
  type: ez_greedy
evaluation:
  every_steps: 5_000
  episodes: 1  # nothing in this env is random
