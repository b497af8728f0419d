"""From a classifier to a classifier, for any architecture."""
