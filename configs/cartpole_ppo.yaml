algorithm: ppo
env: CartPole-v1
stop:
  steps: 200_000
  score: 500
