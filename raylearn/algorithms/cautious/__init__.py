"""Learning from logs alone, by one cautious step of policy improvement."""
