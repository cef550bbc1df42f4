algorithm: dqn
env:
  id: Acrobot-v1
stop:
  steps: 300_000
  score: -70
model:
  normalize_observations: true
learner:
  lr: 5e-4
evaluation:
  every_steps: 20_000
  episodes: 30
