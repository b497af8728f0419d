"""Find a prompt that is echoed before the answer, where no chat template marks it."""

import os
import re
from collections.abc import Sequence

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
_SENTENCE_END = re.compile(r"[.?!:](?=\s|[A-Z])|[\n。\uff1f\uff01\uff1a]")


def is_instruction(text: str) -> bool:
    """Return whether the text starts as a request to a captioner does, in English."""
    return bool(_INSTRUCTION.match(text))


def after_prompt(text: str, prompt: str) -> str | None:
    """Return what follows the prompt, or None if the text does not start with it."""
    words = prompt.replace("<image>", " ").split()
    if not words or words[0].lower() not in text.lower():
        return None
    # A tokenizer may change the case, and the spaces around punctuation.
    pieces = re.findall(r"\w+|\S", " ".join(words))
    pattern = r"\s*".join(map(re.escape, pieces))
    if pieces[-1].isalnum():
        pattern += r"\b"
    found = re.match(rf"\s*{pattern}", text, re.IGNORECASE)
    return text[found.end() :] if found else None


def shared_opening(texts: Sequence[str]) -> str:
    """Return the sentences with which all the texts start, and after which each has more."""
    prefix = os.path.commonprefix([text.strip() for text in texts])  # noqa: RUF071
    # A sentence's end is known by what follows it, so look one character further.
    ends = _SENTENCE_END.finditer(texts[0].strip()[: len(prefix) + 1])
    shortest = min(len(text.strip()) for text in texts)
    inside = [end.end() for end in ends if end.end() <= len(prefix) and end.end() < shortest]
    inside = [end for end in inside if prefix[:end].count('"') % 2 == 0]  # not within a quotation
    return prefix[: max(inside, default=0)]
