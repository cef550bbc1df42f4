format_version: 2
algorithm: a3c
seed: 0
output: sweep/000-hidden__4_-seed_0
runtime: local
deterministic: false
init_from: null
env:
  id: tests.toy_envs:Bandit
  kwargs: {}
  wrappers: []
  schedules: {}
  read_action_masks: true
  replace_normalizers: true
  max_episode_steps: null
  frame_stack: 1
  previous_action: false
  previous_reward: false
  clip_rewards: false
  reward_scale: 1.0
  atari:
    preprocess: true
    noop_max: 30
    frame_skip: 4
    size: 84
    grayscale: true
    fire_on_reset: true
    fire_first: false
    terminal_on_life_loss: true
demonstrations:
  source: null
  steps: null
  updates: 3000
stop:
  steps: 200
  seconds: null
  score: null
rollout:
  workers: 2
  envs_per_worker: 4
  vector: inline
  processes: null
  ready_envs: null
  ready_timeout_seconds: null
  block_steps: 128
model:
  hidden:
  - 4
  activation: relu
  layer_norm: false
  lstm: null
  separate_value: true
  initial_std: 0.6
  images: []
  conv: null
  residual: null
  encoder: null
  encoder_kwargs: {}
  normalize_observations: true
  normalize_images: false
  compiled: true
learner:
  lr:
    type: linear
    start: 0.0002
    end: 0.002
    steps: 20.0
  lr_decay: true
  gamma: 0.997
  normalize_returns: true
  optimizer: rmsprop
  optimizer_epsilon: 1.0e-05
  max_grad_norm: 10.0
  device: auto
  replicas: 1
  threads: null
exploration:
  type: stochastic_sampling
  temperature: 1.0
  std: null
  random_steps: 0
  framework: null
evaluation:
  env: {}
  every_steps: 10000
  episodes: 10
  confirm_steps: 200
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
a3c:
  gae_lambda: 0.98
  entropy_weight: 0.0001
  value_weight: 0.5
  rollout_steps: 32
  sharing: learner
  max_staleness: 64
  max_importance_weight: 10.0
