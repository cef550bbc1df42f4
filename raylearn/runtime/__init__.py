"""Where components live: in Ray actors, or in the calling process."""
