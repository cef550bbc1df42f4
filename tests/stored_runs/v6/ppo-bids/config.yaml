format_version: 5
algorithm: ppo
seed: 0
output: ppo-bids
runtime: local
deterministic: true
init_from: null
env:
  id: tests.choice_envs:RowAndBid
  kwargs: {}
  python: null
  wrappers: []
  schedules: {}
  mask_key: auto
  read_action_masks: true
  replace_normalizers: true
  max_episode_steps: null
  step_seconds: null
  episode_steps: 20
  elapsed_key: null
  action_range: null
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
  asked_share: 0.6
  updates: 3000
stop:
  steps: 480
  seconds: null
  score: null
rollout:
  workers: 1
  envs_per_worker: 16
  vector: inline
  processes: null
  ready_envs: null
  ready_timeout_seconds: null
  paired_envs: 1
  device: cpu
  block_steps: 1
model:
  hidden:
  - 8
  activation: tanh
  layer_norm: false
  lstm: null
  separate_value: true
  initial_std: 0.6
  images: []
  conv: null
  residual: null
  sets: {}
  ordered: []
  critic_only: []
  choose_from:
    offer: offers
  set_encoder: pooling
  row_width: 4
  message_rounds: 8
  encoder: null
  encoder_kwargs: {}
  normalize_observations: true
  normalize_images: false
  compiled: true
learner:
  lr: 0.002
  lr_decay: true
  gamma: 0.99
  normalize_returns: true
  in_reward_units: []
  optimizer: adam
  optimizer_epsilon: 1.0e-05
  max_grad_norm: 10.0
  batch_size: 32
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
  early: 0
  episodes: 2
  budget_share: 0.33
  fixed_schedule: true
  sample: null
  confirm_steps: 480
  max_episode_steps: 10000
  part_steps: null
  require: {}
  opponents: []
  opening_moves: 0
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
ppo:
  gae_lambda: 0.95
  entropy_weight: 0.0
  value_weight: 0.5
  rollout_steps: 8
  epochs: 4
  clip: 0.2
  max_lag: 1
  most_round_blocks: null
  max_kl: null
  max_importance_weight: 10.0
