"""Keep each caption's answer, without what a model or a harness wrote around it or in its place."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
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

_ECHO, _THINKING = "a prompt's echo", "a <think> block"
_TOKENS, _MARKS = "special tokens", "Flickr30k Entities' marks"
_COLOURS = "a terminal's colour codes"
_FAILURE = "an error's text"
_MAY_HAVE_MARKUP = re.compile(r"[<\[:\n\u25c1]|seq\b|assistant")  # spares plain captions the steps
_UNKNOWN_TOKEN = re.compile(r"\A<(?!unk>)[^\s<>]+>|<(?!unk>|/)[^\s<>]+>\Z", re.IGNORECASE)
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
    cutter = _Cutter([n for n in captions if 0 < len(n.text.strip()) <= MAX_CAPTION_CHARACTERS])
    cutter.cut(prompts, reading.of_system)
    if reading.columns.get("caption") is None:
        _refuse_unknown_opening(cutter.sound(), file, reading)
    _report_faults(captions, file, reading)
    changed = [n for n in captions if n.text != n.written and not n.fault]
    if changed:
        counts = (f"{what} from {count:,}" for what, count in cutter.removed.items())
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
    if len(lines) < 2 or not _MAY_HAVE_MARKUP.search(" ".join(lines)):
        return lines
    if any("\n" in line for line in lines) or sum(map(len, lines)) > MAX_CAPTION_CHARACTERS:
        return lines
    joined = "\n".join(lines)
    closing = [line for line in lines if markup.has_thinking(line)]
    if len(closing) == 1 and markup.lacks_think_start(closing[0]) and closing[0].endswith(">"):
        return [joined]
    if markup.is_open_dialogue(lines[0] + "\n") and not markup.is_open_dialogue(joined):
        return [joined]
    return lines


def _bare(words: str) -> str:
    """Return the tokens that a file supplies, without <start> and <end>."""
    if "<" not in words and "[" not in words:
        return words
    try:
        return markup.without_tokens(words, is_usual=False).strip()
    except Unclear:
        return words


class _Cutter:
    """Runs each step over all captions of a file, and counts what it removes."""

    def __init__(self, captions: list[_Caption]) -> None:
        self.captions = captions
        self.removed: Counter[str] = Counter()

    def sound(self) -> list[_Caption]:
        return [caption for caption in self.captions if caption.text and not caption.fault]

    def cut(self, prompts: Mapping[str, Sequence[str]], of_system: bool) -> None:
        for caption in self.captions:
            self._keep(caption, markup.without_colour_codes(caption.text), _COLOURS)
            if is_failure(caption.text):
                caption.fault = _FAILURE
            elif "/EN#" in caption.text:
                self._keep(caption, markup.without_entity_marks(caption.text), _MARKS)
        self._run(markup.has_dialogue, markup.without_dialogue, _ECHO)
        self._cut_thinking()
        self._cut_prompts(prompts, of_system)
        self._cut_instruction(of_system)
        self._run(markup.has_tokens, markup.without_tokens, _TOKENS)
        for caption in self.sound():
            if caption.text != caption.written:
                self._read_again(caption, of_system)

    def _keep(self, caption: _Caption, answer: str, removed: str) -> None:
        if answer != caption.text:
            caption.text = answer.strip()
            self.removed[removed] += 1

    def _is_usual(self, count: int) -> bool:
        total = len(self.sound())
        return 2 * count >= total and (count > 1 or total == 1)

    def _run(
        self, has_it: Callable[[str], bool], without: Callable[[str, bool], str], removed: str
    ) -> None:
        marked = [caption for caption in self.sound() if _MAY_HAVE_MARKUP.search(caption.text)]
        is_usual = self._is_usual(sum(has_it(caption.text) for caption in marked))
        for caption in marked:
            try:
                self._keep(caption, without(caption.text, is_usual), removed)
            except Unclear as unclear:
                caption.fault = str(unclear)

    def _cut_thinking(self) -> None:
        untagged = [caption for caption in self.sound() if not markup.has_thinking(caption.text)]
        closed = [caption for caption in self.sound() if markup.lacks_think_start(caption.text)]
        is_usual = self._is_usual(len(closed))
        self._run(markup.has_thinking, markup.without_thinking, _THINKING)
        if closed and is_usual:
            # Where the prompt had the opening tag, reasoning that was cut short has no tag at all.
            longest_answer = max(len(caption.text) for caption in closed)
            for caption in untagged:
                if len(caption.text) > 1.5 * longest_answer:
                    caption.fault = markup.UNFINISHED

    def _cut_prompts(self, prompts: Mapping[str, Sequence[str]], of_system: bool) -> None:
        """Remove the prompt that a caption's own row gives."""
        captions, echoes = self.sound(), []
        for caption in captions:
            for prompt in prompts.get(caption.written, ()):
                answer = after_prompt(markup.without_leading_tokens(caption.text), prompt)
                if answer is not None:
                    echoes.append((caption, prompt, answer))
                    break
        # In a data set, a caption may well equal or extend the prompt that made its picture.
        is_continued = of_system and len(echoes) == len(captions)
        is_continued = is_continued and any(answer.strip() for _, _, answer in echoes)
        for caption, prompt, answer in echoes:
            request = prompt.replace("<image>", "").strip()
            is_request = is_instruction(request) or (request.endswith("?") and answer.strip())
            if is_request or is_continued or answer.startswith("\n"):
                self._keep(caption, answer, _ECHO)

    def _cut_instruction(self, of_system: bool) -> None:
        """Remove an instruction that stands before the captions, though no column gives it."""
        captions = [
            n for n in self.sound() if is_instruction(markup.without_leading_tokens(n.text))
        ]
        # Among people's captions from the web, a few are bound to sound like one.
        if not captions or not (of_system or self._is_usual(len(captions))):
            return
        texts = [markup.without_leading_tokens(caption.text).strip() for caption in captions]
        opening = shared_opening(texts)
        is_usual = self._is_usual(len(captions))
        for caption, text in zip(captions, texts, strict=True):
            if opening and (len(captions) > 1 or is_usual):
                self._keep(caption, text.removeprefix(opening), _ECHO)
            elif is_usual or shared_opening([text]):
                caption.fault = (
                    "an instruction whose end is not clear, unless a column 'prompt' has it"
                )

    def _read_again(self, caption: _Caption, of_system: bool) -> None:
        """An answer may itself be JSON, or an error's text."""
        try:
            texts = CaptionReader(of_system).read(caption.text)
        except Unreadable as held:
            caption.fault = f"an answer that is {held}"
            return
        if len(texts) > 1:
            caption.fault = "an answer that lists several captions"
            return
        caption.text = "".join(texts)
        if is_failure(caption.text):
            caption.fault = _FAILURE


def _refuse_unknown_opening(captions: Sequence[_Caption], file: str, reading: Reading) -> None:
    """Ask about a sentence or tag that every caption has, such as a prompt that is not English."""
    texts = [caption.text.strip() for caption in captions]
    if len(texts) < _FEWEST_ALIKE or len(set(texts)) == 1:
        return
    shared = shared_opening(texts)
    # People's captions may all start alike, as 'A chest X-ray.' does, or with a trigger word.
    may_be_prompt = reading.of_system or shared.endswith(("?", "\uff1f"))
    if not (may_be_prompt and is_sentence(shared)):
        tags = {found[0] if (found := _UNKNOWN_TOKEN.search(text)) else "" for text in texts}
        shared = tags.pop() if reading.of_system and len(tags) == 1 else ""
    if shared:
        advice = reading.advice("columns.caption", repr(reading.used[-1].captions[0]))
        raise CapswitchError(
            f"{file}: every caption has {_quoted(shared)}, which could be a prompt's echo or a "
            f"special token. If so, remove it. If it belongs to the captions, name their column. "
            f"{advice}"
        )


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
            reading.faulty(cause, f"{remedy}, delete those rows")
        else:  # a score must not rest on a part of the file that nobody chose
            messages.append(f"{cause}. {remedy}, or delete those rows to leave them out.")
    if messages:
        raise CapswitchError("\n".join(messages))


def _quoted(text: str) -> str:
    text = text.strip()
    return repr(text if len(text) <= 80 else f"{text[:77]}...")
