"""Turning picture files into pixels."""
