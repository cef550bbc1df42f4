# A3C on CartPole. Add a3c.sharing=memory for Hogwild.
algorithm: a3c
env:
  id: CartPole-v1
stop:
  steps: 1_000_000
  score: 500
learner:
  lr: 1e-3
evaluation:
  episodes: 30
