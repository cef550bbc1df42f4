# With model.lstm=null the score stays at chance, 0.5. Run it from the checkout's root.
algorithm: a3c
env:
  id: examples/remember_the_cue.py:RememberTheCue
stop:
  steps: 200_000
  score: 1
model:
  hidden: [32]
  lstm: 32
learner:
  lr: 3e-3
evaluation:
  episodes: 32
