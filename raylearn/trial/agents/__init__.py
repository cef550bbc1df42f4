"""The part of the trial that is about several agents: who plays each, and who plays with whom."""
