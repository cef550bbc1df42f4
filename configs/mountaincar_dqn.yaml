# The car must hold one direction for many steps, which is what ez_greedy explores with.
algorithm: dqn
env: MountainCar-v0
stop:
  steps: 400_000
  score: -100
exploration:
  type: ez_greedy
  epsilon: 0.02
