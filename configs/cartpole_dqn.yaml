# Ape-X DQN on CartPole. Every setting: python -m raylearn.train --settings
algorithm: dqn
env: CartPole-v1
stop:
  steps: 200_000
  score: 500
