"""Decoders: free functions over a body's `encode` and `step`, and any classifier."""
