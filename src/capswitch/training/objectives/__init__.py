"""The losses that the training loop is handed."""
