"""A caption's tokens as NLTK's `word_tokenize` gives them, which is how VSE++ reads captions.

These rules were written to match its output. Unlike the PTB tokens, they keep punctuation.
"""

import re

# Each of these is a token wherever it stands, except a comma or colon before a digit.
_SEPARATE = re.compile(
    r"(\.{2,}|--|''|``?|[,:](?!\d)|[\";@#$%&?!*()\[\]{}<>«»“”„\u2018\u2019\u2012-\u2015])"
)
_BEFORE_OPENING_QUOTE = " ([{<"
_ENDING = re.compile(r"(.*[^'])(n't|'(?:s|m|d|ll|re|ve)?)")
_QUOTED_WORD = re.compile(r"'(?!(?:s|m|d|t|n|ll|re|ve)\b)\w")
_TWO_WORDS = {
    "cannot": ["can", "not"],
    "gonna": ["gon", "na"],
    "wanna": ["wan", "na"],
    "gotta": ["got", "ta"],
    "gimme": ["gim", "me"],
    "lemme": ["lem", "me"],
}
# A full stop after one of these ends no sentence, so it stays with its word.
_ABBREVIATIONS = "mr mrs ms dr prof st ave ft jr sr co corp inc ltd vs u.s u.k a.m p.m d.c"
_ENDS_NO_SENTENCE = re.compile(
    "|".join([*map(re.escape, _ABBREVIATIONS.split()), r"[a-z]", r"-?\d[\d,.-]*"])
)


def nltk_tokenize(caption: str) -> list[str]:
    """Return the tokens of the caption in lower case."""
    tokens: list[str] = []
    before = " "
    pieces = [piece for piece in _SEPARATE.split(" ".join(caption.lower().split())) if piece]
    for index, piece in enumerate(pieces):
        if piece in ('"', "''"):
            tokens.append("``" if before in _BEFORE_OPENING_QUOTE else "''")
        elif _SEPARATE.fullmatch(piece):
            tokens.append(piece)
        else:
            words = piece.split()
            for number, word in enumerate(words, 1):
                ends_piece = number == len(words) and not piece.endswith(" ")
                after = "".join(pieces[index + 1 : index + 2]) if ends_piece else " "
                tokens += _split_word(word, after)
        before = piece[-1]
    return tokens


def _split_word(word: str, after: str) -> list[str]:
    """Part a word from its quotes, its full stop, and an ending such as n't.

    `after` is the mark or space that follows it, or '' at the caption's end.
    """
    if _QUOTED_WORD.match(word):
        return ["'", *_split_word(word[1:], after)]
    stem = word.removesuffix(".")
    if stem and stem != word:
        is_abbreviation = after == "," or (after == " " and _ENDS_NO_SENTENCE.fullmatch(stem))
        return [word] if is_abbreviation else [*_split_word(stem, "."), "."]
    if match := _ENDING.fullmatch(word):
        return [*_split_word(match[1], after), match[2]]
    return _TWO_WORDS.get(word, [word])
