algorithm: a3c
env:
  id: Pendulum-v1
  reward_scale: 0.1
stop:
  steps: 800_000
  score: -150
model:
  normalize_observations: true
learner:
  lr: 1.5e-3
  gamma: 0.9
a3c:
  rollout_steps: 5
  gae_lambda: 0.9
  sharing: memory  # these short rollouts need fresh weights, and a Ray call for each would be slow
evaluation:
  every_steps: 40_000
  episodes: 30
