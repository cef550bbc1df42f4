"""Envs with several agents, in either of PettingZoo's interfaces."""
