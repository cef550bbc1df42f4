"""From files, flags and overrides to a checked plan."""
