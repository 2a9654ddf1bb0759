"""What ``gammapy-nn demo`` runs: examples on simulated data, with no download."""
