# Needs the box2d extra. A landing pays only long after it begins, hence the long horizon.
algorithm: a3c
env:
  id: LunarLander-v3
  reward_scale: 0.05
stop:
  steps: 1_000_000
  score: 240
rollout:
  envs_per_worker: 4
model:
  hidden: [128, 128]
  activation: relu
  normalize_observations: true
learner:
  lr: 1e-3
  gamma: 0.999
a3c:
  rollout_steps: 40
  gae_lambda: 0.98
  entropy_weight: 0.003
  sharing: memory
evaluation:
  every_steps: 100_000
  episodes: 20
