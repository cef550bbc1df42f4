algorithm: a3c
env: Pendulum-v1
stop:
  steps: 500_000
