algorithm: dqn
env:
  id: Acrobot-v1
stop:
  steps: 300_000
  score: -74
learner:
  lr: 5e-4
dqn:
  target_every: 250
evaluation:
  every_steps: 20_000
  episodes: 30
