# Needs the box2d extra.
algorithm: a3c
env: LunarLander-v3
stop:
  steps: 1_000_000
