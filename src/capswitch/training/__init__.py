"""One training loop, and the objectives and rewards that are handed to it."""
