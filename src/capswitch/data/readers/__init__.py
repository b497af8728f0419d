"""A file for each format of captions. All give entries, from which one corpus is assembled."""
