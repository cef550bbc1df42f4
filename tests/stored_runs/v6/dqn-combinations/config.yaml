format_version: 5
algorithm: dqn
seed: 0
output: dqn-combinations
runtime: local
deterministic: true
init_from: null
env:
  id: tests.choice_envs:JobAndMachine
  kwargs:
    mask: table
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
  share: 0.25
  margin: 0.003
  fade_steps: 50000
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
  block_steps: 160
model:
  hidden:
  - 8
  activation: relu
  layer_norm: true
  lstm: null
  images: []
  conv: null
  residual: null
  sets: {}
  ordered: []
  critic_only: []
  choose_from:
  - jobs
  - machines
  set_encoder: pooling
  row_width: 4
  message_rounds: 8
  encoder: null
  encoder_kwargs: {}
  normalize_observations: true
  normalize_images: false
  compiled: true
learner:
  lr: 0.001
  lr_decay: true
  gamma: 0.995
  normalize_returns: true
  in_reward_units: []
  optimizer: adam
  optimizer_epsilon: 1.0e-08
  max_grad_norm: 10.0
  batch_size: 64
  updates_per_call: 64
  device: auto
  replicas: 1
  threads: null
replay:
  capacity: 200
  alpha: 0.6
  beta: 1.0
  epsilon: 0.1
  warmup: 100
  samples_per_insert: 16.0
  shards: 1
  hindsight_goals: 0
exploration:
  type: per_worker_epsilon_greedy
  epsilon:
    type: linear
    start: 1.0
    end: 0.4
    steps: 96.0
  alpha: 7.0
  from_first_reward: true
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
dqn:
  n_step: 3
  double: true
  dueling: true
  stream_width: null
  quantiles: null
  munchausen: true
  munchausen_temperature: 0.01
  munchausen_share: 0.9
  rescale_values: false
  sequence_steps: 32
  burn_in_steps: 8
  huber_delta: null
  target_every: 10
  target_tau: 1.0
