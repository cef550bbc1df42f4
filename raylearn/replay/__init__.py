"""Prioritized experience replay (Schaul et al. 2016), usable without the rest of raylearn."""

from raylearn.replay.prioritized import PrioritizedReplay, Sample
from raylearn.replay.sum_tree import SumTree

__all__ = ["PrioritizedReplay", "Sample", "SumTree"]
