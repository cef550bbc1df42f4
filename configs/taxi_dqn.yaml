# Taxi gives info["action_mask"], which is found and honoured without any setting.
algorithm: dqn
env:
  id: Taxi-v4
stop:
  steps: 300_000
  score: 7
learner:
  gamma: 0.95
evaluation:
  every_steps: 20_000
  episodes: 100
