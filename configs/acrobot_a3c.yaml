algorithm: a3c
env: Acrobot-v1
stop:
  steps: 400_000
