"""The importance weighted actor-learner architecture (Espeholt et al. 2018)."""
