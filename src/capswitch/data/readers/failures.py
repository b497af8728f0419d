"""Recognise what a program or a spreadsheet wrote where it had no caption."""

import re

_NO_VALUE = re.compile(
    r"#(N/[AD]|NV|N/B|DIV/0!|GETTING_DATA|¿?(NAME|NOM|NOME|NOMBRE|NAAM)\?|"
    r"¡?(VALUE|WERT|VALEUR|VALORE?|WAARDE|REF|BEZUG|NUM|ZAHL|NULL|SPILL|CALC|FIELD|ERROR)!)|"
    r"Err:\d{3}|nan|NaN|None|<NA>|N/A|undefined"
)
_WORD = (
    r"(?:(?:api(?: call| request)?|generation|inference|request|connection|server|unknown)[ _])?"
    r"(?:error|failed|failure|exception|timeout)"
)
# Each is matched at the start. 'Error message on a screen' and 'Failed jump' are captions.
_MESSAGES = (
    rf"{_WORD}[.!]?\Z",
    rf"(\[{_WORD}\]|<{_WORD}>)(?! +(?-i:(is|in|on|written|printed|shown|appears)) )",
    rf"[\[<]{_WORD}:|(\*\*|__|\${{2}}){_WORD}(\*\*|__|\${{2}})",
    rf"(?!failure|timeout){_WORD}( code)?( \d{{3}})?( ?:| - )",
    rf"({_WORD}|http) \d{{3}}\.?\Z",
    r"[\[<](blocked|skipped|empty|filtered|no[ _](response|answer|output|caption))[\]>]\Z",
    r"error (while|when|during|occurred|processing|generating|loading|calling|reading)\b",
    r"an (unexpected )?(error|exception) (has )?occurred( while| during|[.:]|\Z)",
    r"(failed|unable) to (obtain|get|generate|process|load|open|fetch|parse|caption|connect)\b"
    r"[^.]{0,30}\b(answer|response|caption|description|image|file|api|output|server)",
    r"(?-i:[\w.]*[A-Za-z](Error|Exception))(: |\(|\Z)",
    r"traceback \(most recent call last\)",
    r"https?connectionpool\(|(read|connection) timed out\b",
    r"cuda (out of memory|error)",
    r"(request timed out|rate limit (reached|exceeded)|max retries exceeded)( for| with|[.:,]|\Z)",
    r"(http( error)? )?([45]\d\d:? )?"
    r"(too many requests|internal server error|service unavailable|bad gateway)([.:]|\Z)",
    r"[45]\d\d ((client|server) error:|(?-i:[A-Z]+_[A-Z]+))",
)
_MESSAGE = re.compile("|".join(f"(?:{pattern})" for pattern in _MESSAGES), re.IGNORECASE)


def is_failure(text: str) -> bool:
    """Return whether the text is an error's, such as '[ERROR]' or '#N/A'."""
    text = text.strip()
    if "\nTraceback (most recent call last):" in text:
        return True
    return bool(_NO_VALUE.fullmatch(text) or _MESSAGE.match(text))
