# The run of docs/guides/cluster.md: PPO with four workers, each of which reserves a core.
algorithm: ppo
env: examples/shop.py:Shop
rollout:
  workers: 4
resources:
  worker: {CPU: 1}
stop:
  steps: 200_000
