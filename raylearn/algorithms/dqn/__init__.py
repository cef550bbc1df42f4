"""Ape-X DQN (Horgan et al. 2018)."""
