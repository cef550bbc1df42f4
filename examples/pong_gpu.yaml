# The run of docs/guides/gpu.md. The sizes are left to the defaults, which follow the GPU and the cores.
algorithm: ppo
env: PongNoFrameskip-v4
stop:
  steps: 3_000_000
  score: 19.5
