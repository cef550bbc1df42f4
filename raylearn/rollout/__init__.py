"""Playing environments: for training, and for evaluation."""
