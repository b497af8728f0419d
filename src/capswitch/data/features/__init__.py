"""Region features: the backbones that make them, other tools' files, and our store."""
