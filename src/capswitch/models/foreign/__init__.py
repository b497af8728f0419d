"""Captioners that other tools have trained."""
