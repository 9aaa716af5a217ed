"""The attack protocol, certification and probability quality, stored in runs."""
