"""The model: its PyTorch definition, and a compiled twin of the layers that run fastest without PyTorch."""
