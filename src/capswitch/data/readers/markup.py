"""The steps that take a decoded caption's special tokens, dialogue and reasoning off it.

A real caption may quote any of these. So each step removes what one caption alone makes clear,
and what is less clear only if most captions of the file have it: `is_usual`.
"""

import re


class Unclear(Exception):
    """What a caption holds, from which no answer can be cut."""


NO_ANSWER = "a prompt without an answer"
UNFINISHED = "a <think> block that no answer follows"

# No step touches <unk> or [UNK], which is a word that the model wrote.
_NUMBERED_TOKEN = re.compile(r"<(?:loc|seg|extra_id|patch_index)_?\d+>|<row_\d+_col_\d+>")
_TOKEN = (
    r"<[|\uff5c](?!unk)[\w\u2581/.-]{1,40}[|\uff5c]>|\[(?:cls|sep|pad|bos|eos|dec)\]|"
    r"</?(?:s|pad|bos|eos|sos|answer|grounding|global-img|(?:(?:more_)?detailed_)?caption|"
    r"(?:start|end|begin)_of_[a-z]+|fake_token_around_image|image_soft_token|img_context)>"
)
# These are ordinary words too, as on a keyboard.
_START = r"<start>|\[start\]|<image>|\bstartseq\b"
_END = r"<end>|\[end\]|\bendseq\b"
_LEADING = re.compile(rf"(?:\s*(?:{_TOKEN}|{_START}))+", re.IGNORECASE)
_ANY_TOKEN = re.compile(rf"{_TOKEN}|{_START}|{_END}", re.IGNORECASE)
_END_TOKEN = re.compile(_END, re.IGNORECASE)
# A sentence that starts with such a word, or has HTML's <s> around a part of it.
_QUOTES_A_TOKEN = re.compile(
    rf"(?i:{_START}|{_END}) [a-z][^<\[]*|[^<]+<s>[^<]+</s>[^<]*|<s>[^<]+</s> [a-z][^<]*"
)
_KOSMOS_TAG = re.compile(r"</?(?:phrase|object)>")
_COLOUR_CODE = re.compile(r"\x1b\[[\d;?]*[A-Za-z]")
_ENTITY = re.compile(r"\[/EN#\d+[/\w]* ([^\[\]]*)\]")

_THINK = "think|thinking|thought|reasoning"
_THINK_START = re.compile(rf"[<\[\u25c1](?:{_THINK})[>\]\u25b7]", re.IGNORECASE)
_THINK_END = re.compile(rf"[<\[\u25c1]/(?:{_THINK})[>\]\u25b7]", re.IGNORECASE)

# Markers that only a chat template writes.
_TEMPLATE_PROMPT = (
    r"<\|im_start\|>\s*(?:user|system)|<\|start_header_id\|>(?:user|system)|\[INST\]|"
    r"<[|\uff5c](?:[Uu]ser|system)[|\uff5c]>|<start_of_turn>user|"
    r"(?:^|(?<=\n))(?:user|system)\n|(?:USER|User):\s*<image>|### (?:Instruction|Human):"
)
_TEMPLATE_ANSWER = (
    r"<\|im_start\|>\s*assistant|<\|start_header_id\|>assistant<\|end_header_id\|>|\[/INST\]|"
    r"<[|\uff5c][Aa]ssistant[|\uff5c]>|<start_of_turn>model|### ?(?:Response|Assistant):"
)
_SPEAKER_PROMPT = r"\b(?:USER|User|user|HUMAN|Human|SYSTEM|System) ?:"
_SPEAKER_ANSWER = (
    r"(?:ASSISTANT|Assistant|\bassistant|\bGPT|\bAI) ?:|"
    r"(?<! )assistant(?:\n|\Z)|(?<=\n)model(?:\n|\Z)"
)
_OPENS_DIALOGUE = re.compile(
    rf"(?:\s*+(?:{_TEMPLATE_PROMPT}|{_SPEAKER_PROMPT}|A chat between a curious))"
)
_OPENS_TEMPLATE = re.compile(rf"\s*+(?:{_TEMPLATE_PROMPT})")
_NEXT_PROMPT = re.compile(rf"{_TEMPLATE_PROMPT}|(?:\n|</s>)\s*{_SPEAKER_PROMPT}|\b(?:USER|User):")
_ANSWER_IN_DIALOGUE = re.compile(rf"{_TEMPLATE_ANSWER}|{_SPEAKER_ANSWER}")
_CLEAR_ANSWER = re.compile(
    rf"{_TEMPLATE_ANSWER}|(?:^|\n)assistant\n|\n(?:ASSISTANT|Assistant):|(?<=[.?>]) ASSISTANT:"
)
_LIKELY_ANSWER = re.compile(
    r"(?:^|(?<=[.?!>\n]))\s?(?:assistant|answer) ?:|(?-i:ASSISTANT:)|"
    r"(?<=[.?!]) ?(?-i:assistant )",  # the last is a template whose line ends were lost
    re.IGNORECASE,
)


def without_colour_codes(text: str) -> str:
    """Return the text without the codes that a program prints for a terminal."""
    return _COLOUR_CODE.sub("", text)


def without_entity_marks(text: str) -> str:
    """Return '[/EN#1/people A man] runs', of Flickr30k Entities, as 'A man runs'."""
    return _ENTITY.sub(r"\1", text)


def _opens_with(pattern: re.Pattern[str], text: str) -> bool:
    """Return whether the pattern stands at the start, or among the special tokens there."""
    leading = _LEADING.match(text)
    ends = [token.end() for token in _ANY_TOKEN.finditer(leading[0])] if leading else []
    return any(pattern.match(text[start:].lstrip()) for start in (0, *ends))


def _unquoted(pattern: re.Pattern[str], text: str) -> list[re.Match[str]]:
    """Return the matches that stand outside quotation marks."""
    matches = pattern.finditer(text)
    return [n for n in matches if len(re.findall('["“”]', text[: n.start()])) % 2 == 0]


def has_dialogue(text: str) -> bool:
    if _opens_with(_OPENS_DIALOGUE, text):
        return True
    return bool(_unquoted(_LIKELY_ANSWER, _with_thinking_blanked(text)))


def _with_thinking_blanked(text: str) -> str:
    """Return the text with dashes for its reasoning, in which 'Answer:' marks nothing."""
    start = _THINK_START.search(text)
    if not start or not (_follows_a_sentence(start) or has_thinking(text)):
        return text
    end = _THINK_END.search(text, start.end())
    stop = end.start() if end else len(text)
    return text[: start.end()] + "-" * (stop - start.end()) + text[stop:]


def is_open_dialogue(text: str) -> bool:
    """Return whether the text has a user's turn, and no assistant's."""
    return _opens_with(_OPENS_DIALOGUE, text) and not _ANSWER_IN_DIALOGUE.search(text)


def without_dialogue(text: str, is_usual: bool) -> str:
    """Return the assistant's turn of a decoded dialogue."""
    is_dialogue = _opens_with(_OPENS_DIALOGUE, text)
    spoken = _with_thinking_blanked(text)
    markers = list(_ANSWER_IN_DIALOGUE.finditer(spoken)) if is_dialogue else []
    # Without the user's marker, '[/INST] on a slide' may be quoted: the text before it tells.
    markers = markers or [n for n in _unquoted(_CLEAR_ANSWER, spoken) if _follows_a_sentence(n)]
    if is_usual and not markers:
        markers = _unquoted(_LIKELY_ANSWER, spoken)
    if not markers:
        if _opens_with(_OPENS_TEMPLATE, text) or (is_dialogue and is_usual):
            raise Unclear(NO_ANSWER)
        return text
    start = markers[0].end()
    if len(markers) > 1 or _unquoted(_NEXT_PROMPT, spoken[start:]):
        raise Unclear("a dialogue that goes on after the answer")
    return text[start:]


def _follows_a_sentence(marker: re.Match[str]) -> bool:
    """Return whether a marker starts the text or a line, or comes after a sentence or a token."""
    before = marker.string[: marker.start()].rstrip(" ")
    return not before or before[-1] in ".?!>\n" or marker[0].startswith("\n")


def has_thinking(text: str) -> bool:
    return bool(_THINK_END.search(text))


def lacks_think_start(text: str) -> bool:
    """Return whether the reasoning ends in a tag but starts with none, as the prompt had that."""
    return has_thinking(text) and not _THINK_START.search(text)


def without_thinking(text: str, is_usual: bool) -> str:
    """Return what follows a reasoning model's <think> block."""
    is_open = _opens_with(_THINK_START, text)
    ends = list(_THINK_END.finditer(text))
    if not ends:
        if is_open or any(map(_follows_a_sentence, _THINK_START.finditer(text))):
            raise Unclear(UNFINISHED)
        return text
    answer = text[ends[-1].end() :]
    starts_anew = re.match(r"\n|\w| *[A-Z]", answer)
    if not (is_open or is_usual or starts_anew or _follows_a_sentence(ends[-1])):
        return text
    if not _ANY_TOKEN.sub("", answer).strip() or _THINK_START.search(answer):
        raise Unclear(UNFINISHED)
    if not is_open and not lacks_think_start(text) and not is_usual:
        raise Unclear("text on both sides of a <think> block")
    return answer


def has_tokens(text: str) -> bool:
    """Return whether a special token stands at either end."""
    tokens = list(_ANY_TOKEN.finditer(text))
    return bool(tokens) and (bool(_LEADING.match(text)) or not text[tokens[-1].end() :].strip())


def without_leading_tokens(text: str) -> str:
    leading = _LEADING.match(text)
    return text[leading.end() :] if leading else text


def without_tokens(text: str, is_usual: bool) -> str:
    """Return the text between the special tokens at its ends."""
    if not is_usual and _QUOTES_A_TOKEN.fullmatch(text) and not text.endswith("endseq"):
        return text
    answer = _NUMBERED_TOKEN.sub(" ", text)
    if answer != text:
        answer = " ".join(_KOSMOS_TAG.sub(" ", answer).split())
    answer = without_leading_tokens(answer)
    is_decoded = is_usual or answer != text
    inner = list(_ANY_TOKEN.finditer(answer))
    while inner and answer[inner[-1].end() :].strip() in ("", "."):
        last = inner[-1]
        is_word = bool(_END_TOKEN.fullmatch(last[0])) or last[0] == "<image>"
        if is_word and not (is_decoded or _follows_a_sentence(last)):
            break
        answer = answer[: inner.pop().start()]
        is_decoded = True
    # A caption that quotes a token has a space before it. A decoder often writes none.
    is_joined = any(answer[token.start() - 1] not in " \"'“(" for token in inner)
    if inner and (answer != text or is_joined or any(map(_follows_a_sentence, inner))):
        raise Unclear("a special token between two texts")
    return answer
