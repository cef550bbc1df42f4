# Sized for two cores: frames of 42×42 and not 84×84, a stack of 2, a small CNN, then an LSTM.
# Needs the atari extra. Run it from the checkout's root. breakout_a3c.yaml has the usual sizes.
algorithm: a3c
env:
  id: ALE/Pong-v5
  frame_stack: 2
  atari:
    size: 42
stop:
  steps: 7_200_000
  score: 19
model:
  encoder: examples/motion_encoder.py:MotionEncoder
  hidden: [128]
  lstm: 128
learner:
  lr: {type: piecewise, points: [[1_500_000, 1e-3], [3_000_000, 4e-4], [6_500_000, 2e-5]]}
  max_grad_norm: 0.5
rollout:
  vector: native
a3c:
  rollout_steps: 16
  gae_lambda: 0.9
  entropy_weight: {type: piecewise, points: [[1_600_000, 0.01], [2_600_000, 0.002]]}
  sharing: memory
evaluation:
  every_steps: 400_000
  episodes: 12
