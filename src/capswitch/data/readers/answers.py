"""Keep each caption's answer, without what a model or a harness wrote around it or in its place."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from capswitch.core.errors import CapswitchError, some
from capswitch.data.limits import MAX_CAPTION_CHARACTERS
from capswitch.data.readers import markup
from capswitch.data.readers.captions import is_sentence
from capswitch.data.readers.cells import CaptionReader, Unreadable
from capswitch.data.readers.failures import is_failure
from capswitch.data.readers.markup import Unclear
from capswitch.data.readers.prompts import after_prompt, is_instruction, shared_opening
from capswitch.data.readers.reading import Entry, Reading

_ECHO = "a prompt's echo"
_FAILURE = "an error's text"
_INSTRUCTION = "an instruction whose end is not clear, unless a column 'prompt' has it"
_MAY_HAVE_MARKUP = re.compile(r"[<\[:\n\x1b\u25c1]|seq\b")  # spares plain captions the steps
_UNKNOWN_TOKEN = re.compile(r"\A<(?!unk>)[^\s<>]+>|<(?!unk>|/)[^\s<>]+>\Z", re.IGNORECASE)
_START_WORD = re.compile(r"\A(?:sos|bos|start|begin)\b", re.IGNORECASE)
_FEWEST_ALIKE = 4  # captions, to call what they all start with a pattern


@dataclass
class _Caption:
    entry: Entry
    written: str
    text: str  # what is left of it
    fault: str = ""


def keep_answers(
    entries: Sequence[Entry], prompts: Mapping[str, Sequence[str]], file: str, reading: Reading
) -> None:
    """Cut the entries' captions down to their answers, and say so. Stop where that is not clear.

    `prompts` has the cells of a row's prompt columns, by the row's caption.
    """
    captions = [_Caption(entry, text, text) for entry in entries for text in _rejoined(entry)]
    # One that is too long is refused later, and would make the patterns slow.
    filled = [
        caption for caption in captions if 0 < len(caption.text.strip()) <= MAX_CAPTION_CHARACTERS
    ]
    removed: Counter[str] = Counter()
    for caption in filled:
        _cut_markup(caption, removed, reading.of_system)
    if reading.of_system:
        _cut_prompts(filled, prompts, removed)
    _find_unfinished_reasoning(filled)
    _find_instructions(filled, reading.of_system)
    _report_faults(captions, file, reading)
    sound = [caption for caption in filled if caption.text and not caption.fault]
    if reading.columns.get("caption") is None:
        _refuse_unknown_opening(sound, file, reading)
    if changed := [caption for caption in sound if caption.text != caption.written]:
        counts = (f"{what} from {count:,}" for what, count in removed.items())
        reading.warnings.append(
            f"{file}: removed {' and '.join(counts)} of its {len(captions):,} captions. That of "
            f"{changed[0].entry.file} is read as {_quoted(changed[0].text)}."
        )
    for entry in entries:
        entry.captions = []
        entry.tokenized = {text: _bare(words) for text, words in entry.tokenized.items()}
    for caption in captions:
        is_left_out = caption.fault and reading.skip_faulty
        is_emptied = caption.written and not caption.text and not reading.of_system
        if not (is_left_out or is_emptied):
            caption.entry.captions.append(caption.text)


def _rejoined(entry: Entry) -> list[str]:
    """Return an entry's captions, as one if they are the lines of one decoded answer."""
    lines = entry.captions
    if len(lines) < 2 or any("\n" in line for line in lines):
        return lines
    joined = "\n".join(lines)
    if len(joined) > MAX_CAPTION_CHARACTERS or not _MAY_HAVE_MARKUP.search(" ".join(lines)):
        return lines
    first_needs_more = _is_unclear(lines[0]) or _is_unclear(lines[-2])
    return [joined] if first_needs_more and not _is_unclear(joined) else lines


def _is_unclear(text: str) -> bool:
    try:
        markup.without_thinking(markup.without_dialogue(text))
    except Unclear:
        return True
    return False


def _bare(words: str) -> str:
    """Return the tokens that a file supplies, without <start> and <end>."""
    if "<" not in words and "[" not in words:
        return words
    try:
        return markup.without_tokens(words).strip()
    except Unclear:
        return words


def _cut_markup(caption: _Caption, removed: Counter[str], of_system: bool) -> None:
    """Leave the caption's answer as its text, or give it a fault. Count what was removed."""
    try:
        if _MAY_HAVE_MARKUP.search(caption.text) and not is_failure(caption.text):
            for what, step in markup.STEPS.items():
                answer = step(caption.text)
                if answer != caption.text:
                    caption.text = answer.strip()
                    removed[what] += 1
        if caption.text != caption.written:
            caption.text = _single_text(caption.text, of_system)
    except Unclear as unclear:
        caption.fault = str(unclear)
    if not caption.fault and is_failure(caption.text):
        caption.fault = _FAILURE


def _single_text(answer: str, of_system: bool) -> str:
    """Return the one caption in an answer, which may itself be JSON."""
    try:
        texts = CaptionReader(of_system).read(answer)
    except Unreadable as held:
        raise Unclear(f"an answer that is {held}") from None
    if len(texts) > 1:
        raise Unclear("an answer that lists several captions")
    return "".join(texts)


def _cut_prompts(
    captions: Sequence[_Caption], prompts: Mapping[str, Sequence[str]], removed: Counter[str]
) -> None:
    """Remove the prompt that a row gives, if every caption goes on from its own."""
    answers = []
    for caption in captions:
        rests = (after_prompt(caption.text, prompt) for prompt in prompts.get(caption.written, ()))
        answer = next((rest for rest in rests if rest is not None), None)
        if answer is None:
            return
        answers.append(answer.strip())
    if any(answers):
        for caption, answer in zip(captions, answers, strict=True):
            caption.text = answer
        removed[_ECHO] += len(answers)


def _find_unfinished_reasoning(captions: Sequence[_Caption]) -> None:
    """Where the prompt had the opening tag, reasoning that was cut short has no tag at all."""
    untagged = [caption for caption in captions if not markup.lacks_think_start(caption.written)]
    if 2 * len(untagged) < len(captions):
        for caption in untagged:
            caption.fault = caption.fault or markup.UNFINISHED


def _find_instructions(captions: Sequence[_Caption], of_system: bool) -> None:
    """Give a fault to each caption that starts as a request to a captioner does."""
    requests = [caption for caption in captions if is_instruction(caption.text)]
    # Among people's captions from the web, a few are bound to sound like one.
    if of_system or 2 * len(requests) >= len(captions):
        for caption in requests:
            caption.fault = caption.fault or _INSTRUCTION


def _refuse_unknown_opening(captions: Sequence[_Caption], file: str, reading: Reading) -> None:
    """Ask about a sentence or tag that every caption has, such as a prompt that is not English."""
    texts = [caption.text.strip() for caption in captions]
    if len(texts) < _FEWEST_ALIKE or len(set(texts)) == 1:
        return
    shared = shared_opening(texts)
    # People's captions may all start alike, as 'A chest X-ray.' does, or with a trigger word.
    may_be_prompt = reading.of_system or shared.endswith(("?", "\uff1f"))
    if not (may_be_prompt and (is_sentence(shared) or shared.endswith(":"))):
        shared = _shared_match(_START_WORD, texts)
    if not shared and reading.of_system:
        shared = _shared_match(_UNKNOWN_TOKEN, texts)
    if shared:
        advice = reading.advice("columns.caption", repr(reading.used[-1].captions[0]))
        raise CapswitchError(
            f"{file}: every caption has {_quoted(shared)}, which could be a prompt's echo or a "
            f"special token. If so, remove it. If it belongs to the captions, name their column. "
            f"{advice}"
        )


def _shared_match(pattern: re.Pattern[str], texts: Sequence[str]) -> str:
    """Return what the pattern finds in every text alike, or nothing."""
    first = pattern.search(texts[0])
    matches = map(pattern.search, texts)
    return first[0] if first and all(match and match[0] == first[0] for match in matches) else ""


def _report_faults(captions: Sequence[_Caption], file: str, reading: Reading) -> None:
    by_fault = defaultdict(list)
    for caption in captions:
        if caption.fault:
            by_fault[caption.fault].append(caption)
    messages = []
    for fault, faulty in by_fault.items():
        counts = Counter(_quoted(caption.written) for caption in faulty)
        quotes = some((f"{text} ({count:,})" for text, count in counts.most_common()), 3)
        images = some(dict.fromkeys(caption.entry.file for caption in faulty))
        cause = (
            f"{file}: {len(faulty):,} of {len(captions):,} captions hold {fault}: {quotes}. "
            f"Their images are {images}"
        )
        remedy = "Keep only the answers there"
        if fault == _FAILURE:
            remedy = "Put captions there (a real one that reads so goes in “quotation marks”)"
        if reading.of_system:
            remedy += ", empty them to score them as empty captions"
        if reading.needs_splits:
            reading.add_skippable_fault(cause, f"{remedy}, delete those rows")
        else:  # a score must not rest on a part of the file that nobody chose
            messages.append(f"{cause}. {remedy}, or delete those rows to leave them out.")
    if messages:
        raise CapswitchError("\n".join(messages))


def _quoted(text: str) -> str:
    text = text.strip()
    return repr(text if len(text) <= 80 else f"{text[:77]}...")
