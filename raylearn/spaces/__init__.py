"""How observations and actions are laid out between an env's spaces and the model."""
