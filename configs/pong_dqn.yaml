# Sized for two cores. Needs the atari extra. breakout_dqn.yaml has the usual sizes.
algorithm: dqn
env:
  id: PongNoFrameskip-v4
stop:
  steps: 800_000
  score: 19.5
rollout:
  vector: native
evaluation:
  every_steps: 100_000
  episodes: 4
