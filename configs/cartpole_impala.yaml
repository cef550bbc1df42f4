algorithm: impala
env: CartPole-v1
stop:
  steps: 500_000
  score: 500
