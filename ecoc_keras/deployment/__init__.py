"""Putting a model to use: adopting one from elsewhere, and calibrating, predicting, exporting and sharing."""
