"""Put a generated corpus of COCO's size through a real study. See docs/speed.md."""

import json
import subprocess
import sys
from argparse import ArgumentParser
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import h5py
import numpy as np

from capswitch.api.workspace import init_study

from generated import captions

_IMAGES, _CAPTIONS, _HELD_OUT = 123_287, 616_767, 5000
_WORDS = 27_000  # about as many as COCO has, of which the vocabulary keeps a third
# With no epochs, the three trainings still build their tables and validate once.
_SETTINGS = (
    *("threads=auto", "retriever.epochs=0", "ce.epochs=0", "rl.epochs=0", "finetune.methods=sft"),
    *("finetune.lr=0.01", "dial.detail=[]", "rerank.enabled=false", "comparisons.methods=[]"),
    *("diversity.enabled=false", "report.enabled=false", "tracking.enabled=false"),
)
_JOBS = ("corpus", "features", "rl", "finetune", "decode_test", "score_test")


def generate(folder: Path, share: float, regions: int, width: int) -> None:
    random = np.random.default_rng(0)
    images, total, held_out = (round(share * count) for count in (_IMAGES, _CAPTIONS, _HELD_OUT))
    texts, entries = np.array(captions(total, random, _WORDS), dtype=object), []
    folder.mkdir(parents=True)
    with h5py.File(folder.with_name("features.h5"), "w") as file:
        for n, own in enumerate(np.array_split(texts, images)):
            split = ("val", "test", "train")[min(2, n // held_out)]
            said = [{"raw": text, "tokens": text.split()} for text in own]
            entries.append({"cocoid": n, "filename": f"{n}.jpg", "split": split, "sentences": said})
            file[str(n)] = random.random((regions, width), "f4")
    (folder / "dataset_coco.json").write_text(json.dumps({"images": entries}))


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="a new one, for the data and the study")
    parser.add_argument("--share", type=float, default=1, help="of COCO's size")
    parser.add_argument("--regions", type=int, default=4)
    parser.add_argument("--width", type=int, default=32, help="values for a region")
    arguments = parser.parse_args()
    folder = arguments.folder.absolute()
    # In a process of its own, so that the jobs do not inherit its peak of memory.
    with ProcessPoolExecutor(1) as pool:
        sizes = (arguments.share, arguments.regions, arguments.width)
        pool.submit(generate, folder / "data", *sizes).result()
    own = [f"data.path={folder / 'data'}", f"features.path={folder / 'features.h5'}"]
    # About 10,000 words at every size.
    own.append(f"vocabulary.min_count={round(58 * arguments.share)}")
    init_study(folder / "study", "smoke", [*_SETTINGS, *own])
    command = [sys.executable, "-m", "snakemake", "--cores", "all", "--quiet", "all"]
    subprocess.run(command, cwd=folder / "study", check=True, stdout=sys.stderr)
    results = folder / "study" / "results"
    records = [json.loads(path.read_text()) for path in results.glob("[!.]*/**/record.json")]
    for stage in (*_JOBS, "all"):
        notes = [each["notes"] for each in records if stage in ("all", each["job"]["stage"])]
        seconds, peak = sum(n["seconds"] for n in notes), max(n["peak_megabytes"] for n in notes)
        print(f"{stage:12}{seconds:8.0f} s{peak:8} MB")
    words = len(json.loads((results / "corpus" / "vocabulary.json").read_text())["words"])
    stored = (results / "features" / "features.h5").stat().st_size // 10**6
    print(f"{words:,} words, and a feature store of {stored:,} MB")


if __name__ == "__main__":
    main()
