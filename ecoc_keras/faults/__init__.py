"""Measurements of what damage does to a model's accuracy."""
