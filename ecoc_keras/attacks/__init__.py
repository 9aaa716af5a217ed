"""Attacks: each searches for inputs, and `judge` decides what they are worth."""
