# Needs the box2d extra.
algorithm: dqn
env: LunarLander-v3
stop:
  steps: 400_000
