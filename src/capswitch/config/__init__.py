"""The typed parameters, and their one loader."""
