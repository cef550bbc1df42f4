# Needs the atari extra, about 8 GB for replay, and in practice a GPU for the learner.
algorithm: dqn
env:
  id: ALE/Breakout-v5
stop:
  steps: 10_000_000
learner:
  optimizer_epsilon: 1.5e-4
replay:
  capacity: 1_000_000
  warmup: 20_000
dqn:
  target_every: 2_000
checkpoint:
  every_seconds: 300
