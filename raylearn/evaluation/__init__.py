"""Playing whole episodes with fixed weights, and judging what came of them."""
