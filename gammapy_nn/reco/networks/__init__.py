"""Small networks on a matrix of features, for the classifier and the water-Cherenkov energy."""
