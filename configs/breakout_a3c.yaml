# Needs the atari extra. The Nature CNN, then an LSTM.
algorithm: a3c
env:
  id: ALE/Breakout-v5
stop:
  steps: 20_000_000
model:
  hidden: [256]
  lstm: 256
learner:
  lr: {type: linear, start: 5e-4, end: 0, steps: 20_000_000}
rollout:
  envs_per_worker: 4
a3c:
  rollout_steps: 20
checkpoint:
  every_seconds: 300
