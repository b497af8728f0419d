"""Models that match captions with images."""
