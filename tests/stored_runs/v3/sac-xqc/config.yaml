format_version: 3
algorithm: sac
seed: 0
output: sac-xqc
runtime: local
deterministic: true
init_from: null
env:
  id: tests.case_envs:Servo
  kwargs: {}
  wrappers: []
  schedules: {}
  mask_key: auto
  read_action_masks: true
  replace_normalizers: true
  max_episode_steps: null
  step_seconds: null
  episode_steps: 20
  action_range:
  - - -2.0
    - 2.0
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
  share: 0.25
  fade_steps: 480
  hold_steps: 24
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
  activation: relu
  lstm: null
  images: []
  conv: null
  residual: null
  encoder: null
  encoder_kwargs: {}
  normalize_observations: true
  normalize_images: false
  compiled: true
learner:
  lr: 0.0015
  lr_decay: true
  gamma: 0.99
  normalize_returns: true
  in_reward_units: []
  optimizer: adam
  optimizer_epsilon: 1.0e-08
  max_grad_norm: 10.0
  batch_size: 128
  updates_per_call: 64
  device: auto
  replicas: 1
  threads: null
replay:
  capacity: 200
  alpha: 0.0
  beta: 1.0
  epsilon: 0.001
  warmup: 100
  samples_per_insert: 8.0
  shards: 1
exploration:
  type: stochastic_sampling
  temperature: 1.0
  std: null
  random_steps: 128
  framework: null
evaluation:
  env: {}
  every_steps: 10000
  episodes: 2
  sample: null
  confirm_steps: 480
  max_episode_steps: 10000
  part_steps: null
  require: {}
  video: false
checkpoint:
  every_seconds: 60.0
  keep: 3
  replay: true
faults:
  timeout_seconds: 300.0
  max_restarts: 3
resources:
  worker: {}
  learner: {}
  replay: {}
  evaluator: {}
  env: {}
ray:
  address: null
  dashboard: true
  object_store_bytes: null
  wait_seconds: 120.0
sac:
  variant: xqc
  n_step: 3
  target_tau: 0.01
  target_entropy: -0.5
  initial_temperature: 0.01
