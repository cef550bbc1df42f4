"""Play an exported policy with onnxruntime alone: no raylearn, PyTorch or Ray.

python -m raylearn.export RUN --onnx policy.onnx
python examples/serve_onnx.py policy.onnx CartPole-v1
"""

import sys

import gymnasium
import numpy as np
import onnxruntime

session, env = onnxruntime.InferenceSession(sys.argv[1]), gymnasium.make(sys.argv[2])
# A recurrent policy takes its state as an input: zeros at an episode's start.
memory = {i.name: np.zeros((1, *i.shape[1:]), np.float32) for i in session.get_inputs() if i.name == "lstm_state"}
observation, _ = env.reset(seed=0)
score, is_over = 0.0, False
while not is_over:
    wanted = ["action", *(f"next_{name}" for name in memory)]
    action, *state = session.run(wanted, {"observation": observation[None], **memory})
    memory = dict(zip(memory, state))
    observation, reward, terminated, truncated, _ = env.step(action[0])
    score, is_over = score + reward, terminated or truncated
print(f"score: {score:g}")
