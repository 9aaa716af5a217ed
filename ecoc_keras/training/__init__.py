"""Recipes, and the machinery that trains a model's members by them."""
