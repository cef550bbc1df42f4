# The car must hold one direction for many steps, which is what ez_greedy explores with.
algorithm: dqn
env:
  id: MountainCar-v0
stop:
  steps: 400_000
  score: -100
model:
  normalize_observations: true
dqn:
  n_step: 5
exploration:
  type: ez_greedy
  epsilon: 0.02
evaluation:
  every_steps: 20_000
  episodes: 30
