# Taxi gives info["action_mask"], which is found and honoured without any setting.
algorithm: dqn
env: Taxi-v4
stop:
  steps: 100_000
