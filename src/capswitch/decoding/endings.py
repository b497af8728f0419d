"""Words that leave a caption unfinished. CIDEr training is prone to stop on them."""

BAD_ENDINGS = frozenset(
    {
        *("a", "an", "the"),
        *("in", "for", "at", "of", "with", "before", "after", "on", "upon", "near", "to"),
        *("is", "are", "am"),
    }
)
