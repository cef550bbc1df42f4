algorithm: a3c
env:
  id: Acrobot-v1
  reward_scale: 0.1
stop:
  steps: 400_000
  score: -78
model:
  normalize_observations: true
evaluation:
  every_steps: 20_000
  episodes: 30
