format_version: 1
algorithm: a3c
seed: 0
output: lstm-continuous
runtime: local
deterministic: true
env:
  id: Pendulum-v1
  kwargs: {}
  wrappers: []
  max_episode_steps: null
  frame_stack: 1
  clip_rewards: false
  reward_scale: 1.0
  atari:
    preprocess: true
    noop_max: 30
    frame_skip: 4
    size: 84
    grayscale: true
    fire_on_reset: true
    terminal_on_life_loss: true
stop:
  steps: 480
  seconds: null
  score: null
rollout:
  workers: 1
  envs_per_worker: 8
  vector: inline
  processes: null
  ready_envs: null
  ready_timeout_seconds: null
  block_steps: 160
model:
  hidden:
  - 8
  activation: tanh
  lstm: 4
  separate_value: false
  conv: null
  encoder: null
  encoder_kwargs: {}
  normalize_observations: true
  compiled: true
learner:
  lr: 0.0007
  gamma: 0.99
  optimizer: adam
  optimizer_epsilon: 1.0e-05
  max_grad_norm: 0.5
  device: auto
  replicas: 1
  threads: null
a3c:
  rollout_steps: 20
  sharing: learner
  gae_lambda: 0.95
  entropy_weight: 0.001
  value_weight: 0.5
  max_staleness: 64
  max_importance_weight: 10.0
exploration:
  type: stochastic_sampling
  temperature: 1.0
  std: null
  random_steps: 0
  framework: null
evaluation:
  every_steps: 10000
  episodes: 2
  max_episode_steps: 10000
  video: false
checkpoint:
  every_seconds: 60.0
  keep: 3
faults:
  timeout_seconds: 300.0
  max_restarts: 3
resources:
  worker: {}
  learner: {}
  evaluator: {}
  env: {}
ray:
  address: null
  dashboard: true
  object_store_bytes: null
  wait_seconds: 120.0
