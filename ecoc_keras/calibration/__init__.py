"""Fitting a classifier's probabilities, and its test for unfamiliar images."""
