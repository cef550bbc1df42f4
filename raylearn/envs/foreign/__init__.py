"""Other libraries' interfaces, each translated to one that raylearn has an adapter for. None of them is imported."""
