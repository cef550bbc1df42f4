# Needs the box2d extra.
algorithm: dqn
env:
  id: LunarLander-v3
  reward_scale: 0.1
stop:
  steps: 600_000
  score: 265
model:
  normalize_observations: true
learner:
  lr: 5e-4
  gamma: 0.995
dqn:
  n_step: 5
evaluation:
  every_steps: 50_000
  episodes: 20
