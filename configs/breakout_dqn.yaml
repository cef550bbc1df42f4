# The sizes of Mnih et al. 2015. Needs the atari extra, about 1.5 GB for replay, and in practice a GPU for the learner.
algorithm: dqn
env:
  id: ALE/Breakout-v5
stop:
  steps: 10_000_000
model:
  conv: [[32, 8, 4], [64, 4, 2], [64, 3, 1]]
  hidden: [512]
learner:
  lr: 1e-4
  lr_decay: false
  batch_size: 32
  optimizer_epsilon: 1.5e-4
replay:
  capacity: 1_000_000
  warmup: 20_000
  samples_per_insert: 8
dqn:
  target_every: 2_000
checkpoint:
  every_seconds: 300
