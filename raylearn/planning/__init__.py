"""From a config and what is known of its env to a checked plan."""
