format_version: 5
algorithm: raylearn.algorithms:Cautious
seed: 0
output: logs
runtime: local
deterministic: true
init_from: null
env:
  id: (logs)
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
logs:
  source: tests/stored_runs/v6/tank.csv
  observation:
  - level
  - noise
  action:
  - valve
  reward: profit
  episode: day
  time: null
  terminated: null
  categories: []
  longest_gap: null
stop:
  steps: 480
  seconds: null
  score: null
model:
  hidden:
  - 8
  activation: relu
  layer_norm: false
  lstm: null
  images: []
  conv: null
  residual: null
  sets: {}
  ordered: []
  critic_only: []
  choose_from: null
  set_encoder: pooling
  row_width: 32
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
  optimizer_epsilon: 1.0e-08
  max_grad_norm: 10.0
  batch_size: 256
  updates_per_call: 64
  device: auto
  replicas: 1
  threads: null
replay:
  capacity: 320
  alpha: 0.0
  beta: 1.0
  epsilon: 0.001
  shards: 1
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
  episodes: 0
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
  replay: false
faults:
  timeout_seconds: 300.0
  max_restarts: 3
resources:
  learner: {}
  replay: {}
  env: {}
ray:
  address: null
  dashboard: true
  object_store_bytes: null
  wait_seconds: 120.0
algorithm_settings: {}
