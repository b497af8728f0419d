"""COCO's caption annotations."""

from pathlib import Path
from typing import Any

from capswitch.core.errors import CapswitchError, some
from capswitch.data.readers.json_fields import identifier, required
from capswitch.data.readers.reading import Entry, Reading


def entries_of(document: dict[str, Any], path: Path, reading: Reading) -> list[Entry]:
    """Without a list of images, an id stands for the file's name."""
    images = required(document, "images", list, str(path)) if "images" in document else []
    entries: dict[str, Entry] = {}
    for number, image in enumerate(images):
        name = identifier(image, "id", f"{path}, images[{number}]")
        entry = Entry(str(image.get("file_name") or name), [], id=name)
        if entries.setdefault(name, entry).file != entry.file:
            raise CapswitchError(
                f"{path}, images[{number}]: the id {name} is that of {entries[name].file} too. "
                "Give each image its own."
            )
    strays = []
    for number, annotation in enumerate(document["annotations"]):
        where = f"{path}, annotations[{number}]"
        if isinstance(annotation, dict) and "bbox" in annotation and "caption" not in annotation:
            raise CapswitchError(f"{path} has objects, not captions. Give a file captions_*.json.")
        name = identifier(annotation, "image_id", where)
        caption = required(annotation, "caption", str, where)
        if name in entries or not images:
            entries.setdefault(name, Entry(name, [], id=name)).captions.append(caption)
        else:
            strays.append(name)
    if strays:
        fault = f"{path} has captions for ids that its images lack: {some(dict.fromkeys(strays))}"
        reading.faulty(fault, "Add those images")
    return list(entries.values())
