"""Captioners, each a body and a classifier, and the models that match captions with images."""
