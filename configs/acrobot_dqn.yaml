algorithm: dqn
env: Acrobot-v1
stop:
  steps: 300_000
