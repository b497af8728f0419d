"""Scores for sampled captions."""
