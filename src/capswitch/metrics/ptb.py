"""The tokens of the official COCO evaluation, without Java.

That evaluation runs Stanford's Penn Treebank tokenizer, lower-cases, and drops punctuation. These
rules were written by comparing with its output. docs/evaluation.md names the kinds that differ.
"""

import re
import unicodedata
from functools import lru_cache

_PLAIN = re.compile(r"[A-Za-z ]*")
# Python's \w leaves out combining marks, without which many scripts fall apart.
_MARKS = "".join(
    chr(code) for code in range(0x300, 0x1E00) if unicodedata.category(chr(code))[0] == "M"
)
_LETTER = rf"(?:[^\W\d_]|[{_MARKS}])"
_ALNUM = rf"(?:[^\W_]|[{_MARKS}])"
_CLITIC = r"'(?:[smd]|re|ve|ll)"
_ELIDED = rf"(?:[dol]'{_ALNUM})?{_ALNUM}+"
_ACRONYM = r"[a-z](?:\.[a-z])+"
_ABBREVIATIONS = (
    "mr mrs ms dr drs prof st ste mt ft ave blvd rd sq jr sr bros co corp inc ltd dept univ assn "
    "etc vs cf lt col gen sgt capt cpl pvt maj rev sen gov rep pres est ext tel bldg "
    "jan feb mar apr jun jul aug sep sept oct nov dec mon tue tues wed thu thurs fri "
    "calif fla ariz colo conn mich minn va"
)
_CAPITALISED_ABBREVIATIONS = "Ark Del Ill La Mass Miss Ore Pa Tex Wash"

# The longest match wins, and the earlier rule on a tie. `after` counts, but is left for later.
_RULES = [
    re.compile(rule, re.IGNORECASE)
    for rule in (
        r"(?:can(?=not\b)|gon(?=na\b)|wan(?=na\b)|got(?=ta\b)|lem(?=me\b)|gim(?=me\b))"
        r"(?P<after>[a-z]+)",
        r"</?[a-z!?][^<>\s]*>",
        r"https?://[^\s\"<>|()]*[^\s\"<>|.!?(){},-]",
        r"(?:www\.)?(?:[a-z]+\.)+(?:com|net|org|edu)\b",
        rf"{_ALNUM}[^\s\"<>|()]*@[^\s\"<>|()]*[^\s\"<>|().]",
        rf"{_LETTER}{_ALNUM}*(?P<after>{_CLITIC})",
        r"[a-z]*[a-mo-z](?P<after>n't)",
        rf"{_LETTER}{_ALNUM}*(?:[.!?]{_LETTER}{_ALNUM}*)*",
        r"'n'|'n(?![a-z])|[ldj]'|ol'|dunkin'|somethin'|'em|'till?|'cause|'[2-9]0s|'\d\d(?= |$)",
        rf"(?-i:[A-HJ-XZn])'{_LETTER}{{2,}}|{_LETTER}+[aeiouy]'(?-i:[aeiouA-Z]){_LETTER}*",
        r"s'mores|c'mon|y'(?=[a-z])",
        rf"(?:{_CLITIC}|n't)(?![a-z])",
        r"[-+]?(?:\d*(?:[.:,]\d+)+|\d+)",
        r"(?:\d{1,4}[- ])?\d{1,4}/\d{1,4}",
        rf"(?:{'|'.join(_ABBREVIATIONS.split())}|{_ACRONYM})\.",
        r"[a-z]\.(?!$| (?-i:A|An|The|This|There|It|He|She|They|We|In|At|But|One|Some)\b)",
        rf"(?-i:{'|'.join(_CAPITALISED_ABBREVIATIONS.split())})\.",
        r"(?:no|nos|fig|art|ca)\.(?= ?\d)",
        r"[a-z0-9]+(?:-[a-z]+){0,2}(?:/[a-z0-9]+(?:-[a-z]+){0,2}){1,2}",
        rf"[a-z0-9][a-z0-9.,]*(?:-(?:{_ACRONYM}\.|[a-z0-9]+))+",
        rf"{_ELIDED}(?:[-_\u2010\u2011]{_ELIDED})*",
        r"(?-i:[A-Z]+(?:[+&][A-Z]+)+|[A-Z]*\$)",
        rf"#{_LETTER}+|@[a-z_]\w*|#+|@+|_+|\*+|[?!]+|-+|\.{{3,}}",
        r"[<>]?[:;=][-o*']?(?-i:[()DPdpO\\{@|\[\]])(?![a-z])",
        r"\S",
    )
]
_RESPELT = str.maketrans(
    {
        **dict.fromkeys("\u2018\u2019\x91\x92", "'"),
        **dict.fromkeys("\u201c\u201d\u00ab\u00bb\x93\x94", '"'),
        **dict.fromkeys("\u2013\u2014\u2015", " -- "),
        "\u2026": " ... ",
        "\u00a3": " # ",
        "\u20ac": " $ ",
        "\u00a2": " cents ",
        "\u00bc": " 1/4 ",
        "\u00bd": " 1/2 ",
        "\u00be": " 3/4 ",
        "\u00ad": "",
    }
)
# The official list of dropped tokens has these in capitals, so in lower case they stay.
_BRACKETS = str.maketrans(
    {"(": "-lrb-", ")": "-rrb-", "[": "-lsb-", "]": "-rsb-", "{": "-lcb-", "}": "-rcb-"}
)
_DROPPED = re.compile(r"['`\"?!,:;]|\.+|-{1,4}")
_ALWAYS_SPLIT = re.compile(r"\b(?:cannot|gonna|wanna|gotta|lemme|gimme)\b", re.IGNORECASE)


def ptb_tokenize(caption: str) -> str:
    """Return lower-case tokens, joined by single spaces. Any kind of line break is a space."""
    caption = unicodedata.normalize("NFC", caption)  # a Mac may store an accent apart
    text = " ".join(caption.translate(_RESPELT).replace("&amp;", "&").split())
    tokens = []
    start = 0
    while start < len(text):
        next_space = text.find(" ", start)
        word = text[start:next_space] if next_space >= 0 else text[start:]
        if _PLAIN.fullmatch(word) and not _ALWAYS_SPLIT.match(word):
            tokens.append(word)
            start += len(word) + 1
            continue
        if next_space < 0 and _is_word_and_full_stop(word):
            tokens.append(word[:-1])
            break
        matches = (match for rule in _RULES if (match := rule.match(text, start)))
        longest = max(matches, key=re.Match.end)
        end = longest.start("after") if longest.lastgroup else longest.end()
        token = text[start:end]
        start = end
        if not _DROPPED.fullmatch(token) and _is_kept_by_java(token):
            tokens.append(token.translate(_BRACKETS).replace(" ", "\u00a0"))
    return " ".join(token for token in tokens if token).lower()


@lru_cache(maxsize=100_000)
def _is_word_and_full_stop(word: str) -> bool:
    """Return whether this is a plain word with a full stop that is no part of it, as in 'dog.'.

    Most captions end so, and the rules are slow.
    """
    if not word.endswith(".") or not _PLAIN.fullmatch(word[:-1]) or _ALWAYS_SPLIT.match(word):
        return False
    return not any(rule.fullmatch(word) for rule in _RULES)


def _is_kept_by_java(token: str) -> bool:
    """Return False for an emoji or a control character, which the Java tokenizer deletes."""
    return len(token) > 1 or (ord(token) <= 0xFFFF and unicodedata.category(token)[0] != "C")
