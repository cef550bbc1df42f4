algorithm: dqn
env:
  id: Acrobot-v1
stop:
  steps: 300_000
  score: -74
model:
  hidden: [128, 128]
learner:
  lr: {type: linear, start: 1e-3, end: 0, steps: 300_000}
dqn:
  target_every: 250
evaluation:
  every_steps: 20_000
  episodes: 100
