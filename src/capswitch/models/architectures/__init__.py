"""The bodies of the captioners that a study trains."""
