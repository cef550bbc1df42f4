algorithm: sac
env: Pendulum-v1
stop:
  steps: 30_000
