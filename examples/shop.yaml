# The run of docs/guides/rule-of-thumb.md. Start it from the checkout's root.
algorithm: ppo
env: examples/shop.py:Shop
evaluation:
  env:
    kwargs: {history: 1}  # "best" is chosen on demand that training never sees
demonstrations:
  source: examples/shop.py:rule
  steps: 5000
  updates: 1000
stop:
  steps: 30_000
