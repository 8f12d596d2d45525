"""Clusters of trajectories: mixtures, the k-means family, distances and the choice of k."""
