# A3C on CartPole. Add a3c.sharing=memory for Hogwild.
algorithm: a3c
env:
  id: CartPole-v1
  reward_scale: 0.1
stop:
  steps: 1_000_000
  score: 500
model:
  normalize_observations: true
learner:
  lr: 3e-3
a3c:
  gae_lambda: 1
evaluation:
  every_steps: 5_000
  episodes: 30
