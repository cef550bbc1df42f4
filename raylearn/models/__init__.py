"""The model: its PyTorch definition, and a compiled twin for perceptrons."""
