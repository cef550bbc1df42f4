# Needs the atari extra. The Nature CNN, then an LSTM.
algorithm: a3c
env:
  id: ALE/Breakout-v5
stop:
  steps: 20_000_000
model:
  conv: [[32, 8, 4], [64, 4, 2], [64, 3, 1]]
  hidden: [256]
  lstm: 256
rollout:
  envs_per_worker: 4
checkpoint:
  every_seconds: 300
