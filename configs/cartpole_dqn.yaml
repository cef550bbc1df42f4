# Ape-X DQN on CartPole. Every setting: python -m raylearn.train --settings
algorithm: dqn
env:
  id: CartPole-v1
stop:
  steps: 500_000
  score: 500
learner:
  lr: 1e-3
dqn:
  n_step: 8
  target_every: 50
evaluation:
  episodes: 30
