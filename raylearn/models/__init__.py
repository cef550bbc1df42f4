"""The one model of both algorithms: its PyTorch definition, and a compiled twin for perceptrons."""
