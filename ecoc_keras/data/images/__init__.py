"""Turning image files into pixels."""
