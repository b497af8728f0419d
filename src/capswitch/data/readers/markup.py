"""Take a decoded caption's dialogue, reasoning and special tokens off it.

Each step looks at one caption. It removes what a template or a decoder clearly wrote, leaves what
the caption only quotes, and raises `Unclear` where no single answer is left.
"""

import re
from collections.abc import Callable


class Unclear(Exception):
    """What a caption holds, from which no answer can be cut."""


UNFINISHED = "a <think> block that no answer follows"

_COLOUR_CODE = re.compile(r"\x1b\[[\d;?]*[A-Za-z]")
_ENTITY = re.compile(r"\[/EN#\d+[/\w]* ([^\[\]]*)\]")

# <unk> and [UNK] are no special tokens here: they stand for a word that the model wrote.
_TOKEN = (
    r"<[|\uff5c](?!unk)[\w\u2581/.-]{1,40}[|\uff5c]>|\[(?:cls|sep|pad|bos|eos|dec)\]|"
    r"</?(?:s|pad|bos|eos|sos|answer|grounding|global-img|(?:(?:more_)?detailed_)?caption|"
    r"(?:start|end|begin)_of_[a-z]+|fake_token_around_image|image_soft_token|img_context)>|"
    r"<(?:start|image)>|\bstartseq\b|\bendseq\b|(?-i:\[(?:START|start)\])"
)
_END_WORD = r"<end>|\[end\]"  # a key or a sign may say so too
_LEADING = re.compile(rf"(?:\s*(?:{_TOKEN}))*\s*", re.IGNORECASE)
_SPECIAL = re.compile(_TOKEN, re.IGNORECASE)
_SPECIAL_OR_END = re.compile(f"{_TOKEN}|{_END_WORD}", re.IGNORECASE)
_LOCATION = re.compile(
    r"<(?:loc|seg|extra_id|patch_index)_?\d+>|<row_\d+_col_\d+>|</?(?:phrase|object)>"
)

_THINK = "think|thinking|thought|reasoning"
_THINK_START = re.compile(rf"[<\[\u25c1](?:{_THINK})[>\]\u25b7]", re.IGNORECASE)
_THINK_END = re.compile(rf"[<\[\u25c1]/(?:{_THINK})[>\]\u25b7]", re.IGNORECASE)

# A speaker's name counts only where a turn can start: first, or after a sentence, line or token.
_TURN_START = r"(?:\A|(?<=[.?!>\n])) ?"
_USER_TURN = re.compile(
    r"<\|im_start\|>\s*(?:user|system)\b|<\|start_header_id\|>(?:user|system)|\[INST\]|"
    r"<[|\uff5c](?:[Uu]ser|system)[|\uff5c]>|<start_of_turn>user|### (?:Instruction|Human):|"
    rf"{_TURN_START}(?:(?:USER|User|user|HUMAN|Human) ?:|(?:user|system)\n)"
)
_ASSISTANT_TURN = re.compile(
    r"<\|im_start\|>\s*assistant|<\|start_header_id\|>assistant<\|end_header_id\|>|\[/INST\]|"
    r"<[|\uff5c][Aa]ssistant[|\uff5c]>|<start_of_turn>model|### ?(?:Response|Assistant):|"
    rf"{_TURN_START}(?:(?i:assistant) ?:|(?:assistant|model)(?:\n|\Z))|(?<=\?) ?(?i:answer) ?:"
)
_ASSISTANT_AFTER_USER = re.compile(rf"{_ASSISTANT_TURN.pattern}|(?i:\bassistant ?:)|\b(?:GPT|AI):")
_QUOTATION = re.compile(r'"[^"\n]*"|“[^”\n]*”')


def without_colour_codes(text: str) -> str:
    """Return the text without the codes that a program prints for a terminal."""
    return _COLOUR_CODE.sub("", text)


def without_entity_marks(text: str) -> str:
    """Return '[/EN#1/people A man] runs', of Flickr30k Entities, as 'A man runs'."""
    return _ENTITY.sub(r"\1", text)


def without_dialogue(text: str) -> str:
    """Return the assistant's turn of a decoded dialogue."""
    unquoted = _QUOTATION.sub(lambda quotation: "-" * len(quotation[0]), text)
    user = _USER_TURN.search(unquoted)
    turns = list((_ASSISTANT_AFTER_USER if user else _ASSISTANT_TURN).finditer(unquoted))
    if not turns:
        if user and user.start() <= len(text) - len(without_leading_tokens(text)):
            raise Unclear("a prompt without an answer")
        return text
    if len(turns) > 1 or _USER_TURN.search(unquoted, turns[0].end()):
        raise Unclear("a dialogue that goes on after the answer")
    return text[turns[0].end() :]


def without_thinking(text: str) -> str:
    """Return what follows a reasoning model's <think> block, whose first tag may be missing."""
    opens = _THINK_START.match(without_leading_tokens(text))
    if not opens and not lacks_think_start(text):
        return text
    *reasoning, answer = _THINK_END.split(text)
    if not reasoning or _THINK_START.search(answer) or not without_leading_tokens(answer):
        raise Unclear(UNFINISHED)
    return answer


def lacks_think_start(text: str) -> bool:
    """Return whether the reasoning ends in a tag but starts with none, as the prompt had that."""
    return bool(_THINK_END.search(text)) and not _THINK_START.search(text)


def without_leading_tokens(text: str) -> str:
    leading = _LEADING.match(text)
    return text[leading.end() :] if leading else text


def without_tokens(text: str) -> str:
    """Return the text between the special tokens at its ends."""
    answer = without_leading_tokens(text.strip())
    if _LOCATION.search(answer):
        answer = " ".join(_LOCATION.sub(" ", answer).split())
    is_decoded = answer != text.strip() or "." in answer
    inner = list((_SPECIAL_OR_END if is_decoded else _SPECIAL).finditer(answer))
    while inner and answer[inner[-1].end() :].strip() in ("", "."):
        answer = answer[: inner.pop().start()]
    if answer == text.strip():
        # A caption that quotes a token has a space before it, and a decoder writes none.
        unquoted = _SPECIAL.finditer(_QUOTATION.sub("-", answer))
        if all(token.string[token.start() - 1] in " '(" for token in unquoted):
            return text
    elif not inner:
        return answer
    raise Unclear("a special token between two texts")


# Each with what it removes, in the order in which they nest.
STEPS: dict[str, Callable[[str], str]] = {
    "a terminal's colour codes": without_colour_codes,
    "Flickr30k Entities' marks": without_entity_marks,
    "a prompt's echo": without_dialogue,
    "a <think> block": without_thinking,
    "special tokens": without_tokens,
}
