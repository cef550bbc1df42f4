# Sized for two cores. Needs the atari extra.
algorithm: ppo
env:
  id: PongNoFrameskip-v4
stop:
  steps: 1_500_000
  score: 19.5
rollout:
  vector: native
evaluation:
  every_steps: 200_000
  episodes: 4
