"""A text file beside each image, with a caption on each line."""

from pathlib import Path

from capswitch.data.readers.reading import Entry, Reading
from capswitch.data.readers.text_files import numbered_lines


def read(files: list[Path], root: Path, reading: Reading) -> list[Entry]:
    """Both photo.txt and photo.jpg.txt go with photo.jpg."""
    reading.format = "a text file beside each image"
    return [
        Entry(
            path.relative_to(root).with_suffix("").as_posix(),
            [line for _, line in numbered_lines(path, reading.encoding)],
        )
        for path in files
    ]
