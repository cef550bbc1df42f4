# Needs the box2d extra.
algorithm: a3c
env:
  id: LunarLander-v3
  reward_scale: 0.05
stop:
  steps: 1_500_000
  score: 250
model:
  normalize_observations: true
learner:
  lr: 1.5e-3
  gamma: 0.998
a3c:
  sharing: memory
evaluation:
  every_steps: 100_000
  episodes: 20
