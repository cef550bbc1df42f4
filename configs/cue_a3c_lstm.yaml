# With model.lstm=null the score stays at chance, 0.5. Run it from the checkout's root.
algorithm: a3c
env: examples/remember_the_cue.py:RememberTheCue
stop:
  steps: 200_000
  score: 1
model:
  lstm: 32
