"""Measurements of what damage to its weights or its images does to a model's accuracy."""
