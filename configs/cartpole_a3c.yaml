# A3C on CartPole. Add a3c.sharing=memory for Hogwild.
algorithm: a3c
env: CartPole-v1
stop:
  steps: 500_000
  score: 500
