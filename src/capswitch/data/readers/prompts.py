"""Find a prompt that is echoed before the answer, where no chat template marks it."""

import os
import re
from collections.abc import Sequence
from itertools import islice

_PICTURE = r"(?:image|picture|photo|photograph|scene|caption|description|sentence)s?"
_INSTRUCTION = re.compile(
    r"\s*(?:(?:please|briefly|now|can you|could you),? )*(?:"
    r"(?:describe|write|generate|provide|give|create|produce|compose|caption|summari[sz]e|"
    r"explain|tell|share|offer|present|render|relay|analy[sz]e) "
    rf"(?:an?|the|this|me|us|one|in|what|briefly)\b[^.?!\n]{{0,100}}?\b(?:{_PICTURE}|see)\b|"
    r"describe (?:this|it)\b|you are an? [\w ]*assistant|caption en\b|"
    rf"what(?:'s| is| are| do| does| can)\b[^.?!\n]{{0,60}}\b(?:{_PICTURE}|see|this|here)\b *\?|"
    rf"what(?:'s| is) (?:shown |happening )?in th(?:e|is) {_PICTURE}"
    r")",
    re.IGNORECASE,
)
_PIECE = re.compile(r"[^\W\u0e00-\uffff]+|\S")  # a word, or one character of any other kind
_SENTENCE_END = re.compile(r"[.?!:](?=\s|[A-Z])|[\n。\uff1f\uff01\uff1a]")


def is_instruction(text: str) -> bool:
    """Return whether the text starts as a request to a captioner does, in English."""
    return bool(_INSTRUCTION.match(text))


def after_prompt(text: str, prompt: str) -> str | None:
    """Return what follows the prompt, or None if the text does not start with it."""
    # A tokenizer may change the case, and the spaces around punctuation.
    wanted = [piece.lower() for piece in _PIECE.findall(prompt.replace("<image>", " "))]
    found = list(islice(_PIECE.finditer(text), len(wanted)))
    if not wanted or [piece[0].lower() for piece in found] != wanted:
        return None
    return text[found[-1].end() :]


def shared_opening(texts: Sequence[str]) -> str:
    """Return the sentences with which all the texts start, and after which each has more."""
    prefix = os.path.commonprefix([text.strip() for text in texts])  # noqa: RUF071
    # A sentence's end is known by what follows it, so look one character further.
    ends = _SENTENCE_END.finditer(texts[0].strip()[: len(prefix) + 1])
    shortest = min(len(text.strip()) for text in texts)
    inside = [end.end() for end in ends if end.end() <= len(prefix) and end.end() < shortest]
    inside = [end for end in inside if prefix[:end].count('"') % 2 == 0]  # not within a quotation
    return prefix[: max(inside, default=0)]
