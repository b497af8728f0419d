"""One corpus type, and the vocabulary, features and batches made from it."""
