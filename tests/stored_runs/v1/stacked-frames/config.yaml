format_version: 1
algorithm: dqn
seed: 0
output: stacked-frames
runtime: local
deterministic: true
env:
  id: tests.toy_envs:CounterPixels
  kwargs: {}
  wrappers: []
  max_episode_steps: null
  frame_stack: 3
  clip_rewards: false
  reward_scale: 1.0e-06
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
  envs_per_worker: 16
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
  conv:
  - - 2
    - 3
    - 2
  encoder: null
  encoder_kwargs: {}
  normalize_observations: false
  compiled: true
learner:
  lr: 0.0001
  gamma: 0.99
  optimizer: adam
  optimizer_epsilon: 1.0e-08
  max_grad_norm: 10.0
  batch_size: 32
  updates_per_call: 8
  device: auto
  replicas: 1
  threads: null
replay:
  capacity: 200
  alpha: 0.6
  beta: 0.4
  epsilon: 0.001
  warmup: 100
  samples_per_insert: 8.0
  shards: 1
dqn:
  n_step: 3
  double: true
  dueling: true
  huber_delta: 1.0
  target_every: 1000
  target_tau: 1.0
exploration:
  type: per_worker_epsilon_greedy
  epsilon: 0.4
  alpha: 7.0
  framework: null
evaluation:
  every_steps: 10000
  episodes: 2
  max_episode_steps: 10000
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
