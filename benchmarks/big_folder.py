"""Put generated pictures through `capswitch caption`: with kills, and for its peak of memory.

Give it a tiny model, whose own time and memory hide nothing. See docs/speed.md.
"""

import argparse
import multiprocessing
import random
import resource
import shutil
import sys
import time
from contextlib import redirect_stderr
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from capswitch import cli
from capswitch.decoding import look_alikes

_METHODS = {"plain": [], "contrastive": ["--method", "contrastive", "--max-tokens", "5"]}
_OUTPUTS = ("c.jsonl", "c.json", "c.csv", "c.parquet", "sidecars")
_KILLS = 5
_EMBEDDING_SIZE = 384  # DINOv2-small's
_SIDE = 14  # of the pictures that the stand-in for that encoder sees
_PROCESSES = multiprocessing.get_context("forkserver")
_PROCESSES.set_forkserver_preload(
    ["capswitch.api.bulk", "capswitch.data.chat", "transformers.models.dinov2.modeling_dinov2"]
)


def generate_pictures(folder: Path, count: int) -> None:
    folder.mkdir(parents=True)
    generator = np.random.default_rng(0)
    for number in range(count):
        pixels = generator.integers(256, size=(3, 3, 3), dtype=np.uint8)
        Image.fromarray(pixels).resize((24, 24)).save(folder / f"{number:06}.png")


def save_encoder(folder: Path) -> None:
    """Save a random DINOv2 that costs next to nothing, and has embeddings of the real size."""
    from transformers import BitImageProcessor, Dinov2Config, Dinov2Model

    torch.manual_seed(0)
    sizes = {"num_hidden_layers": 1, "num_attention_heads": 6, "mlp_ratio": 1, "patch_size": _SIDE}
    config = Dinov2Config(hidden_size=_EMBEDDING_SIZE, image_size=_SIDE, **sizes)
    Dinov2Model(config).save_pretrained(folder)
    BitImageProcessor().save_pretrained(folder)


def _caption(model: str, root: Path, output: str, method: str) -> None:
    """Run the command in this process, and leave its messages and its peak of memory in `root`."""
    look_alikes.ENCODER = str(root.parent / "encoder")
    look_alikes.ENCODER_SIDE = _SIDE
    saved = ["--sidecars"] if output == "sidecars" else ["--out", str(root / output)]
    with open(root / ".log", "a") as log, redirect_stderr(log):
        status = cli.main(["caption", model, str(root / "photos"), *saved, *_METHODS[method]])
    (root / ".peak").write_text(str(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss))
    sys.exit(status)


def run(model: str, root: Path, output: str, method: str, kill_at: int | None = None) -> None:
    """Caption root/photos. Kill the process soon after its journal has `kill_at` pictures."""
    process = _PROCESSES.Process(target=_caption, args=(model, root, output, method))
    process.start()
    if kill_at is not None:
        journal = "photos/.sidecars.journal" if output == "sidecars" else f".{output}.journal"
        while process.is_alive() and _saved_pictures(root / journal) < kill_at:
            time.sleep(0.05)
        time.sleep(random.uniform(0, 0.02))
        process.kill()
    process.join()
    assert process.exitcode == (0 if kill_at is None else -9), (root / ".log").read_text()


def _saved_pictures(journal: Path) -> int:
    return sum(part.read_bytes().count(b".png") for part in journal.glob("*.jsonl"))


def outputs(root: Path) -> dict[Path, bytes]:
    """Return all files but the pictures, the journal and this script's own."""
    others = (".png", ".log", ".peak")
    files = (path for path in root.rglob("*") if path.is_file() and not path.name.endswith(others))
    return {f.relative_to(root): f.read_bytes() for f in files if ".journal" not in str(f)}


def kills(model: str, scratch: Path, count: int, methods: list[str], kinds: list[str]) -> None:
    generate_pictures(scratch / "photos", count)
    for method in methods:
        for output in kinds:
            calm, killed = (scratch / f"{method} {output} {name}" for name in ("calm", "killed"))
            for root in (calm, killed):
                shutil.copytree(scratch / "photos", root / "photos")
            run(model, calm, output, method)
            for kill in range(1, _KILLS + 1):
                run(model, killed, output, method, kill_at=count * kill // (_KILLS + 2))
            run(model, killed, output, method)
            verdict = "equal" if outputs(calm) == outputs(killed) != {} else "DIFFERENT"
            print(f"{method}, {output}: {verdict}", flush=True)


def memory(model: str, scratch: Path, count: int) -> None:
    for pictures in (count, 10 * count):
        root = scratch / str(pictures)
        generate_pictures(root / "photos", pictures)
        for method in _METHODS:
            run(model, root, f"{method}.jsonl", method)
            peak = int((root / ".peak").read_text()) * 1024
            print(f"{method}, {pictures:,} pictures: {peak / 1e6:.0f} MB", flush=True)


def grouping(count: int) -> None:
    embeddings = torch.randn(count, _EMBEDDING_SIZE, generator=torch.Generator().manual_seed(0))
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    started = time.process_time()
    groups = look_alikes.group_look_alikes(embeddings)
    seconds = time.process_time() - started
    more = (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) * 1024
    print(f"{len(groups):,} groups in {seconds:.0f} core-seconds, with {more / 1e6:.0f} MB more")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("check", choices=("kills", "memory", "grouping"))
    parser.add_argument("--model", help="its folder; for kills and memory")
    parser.add_argument("--scratch", type=Path, default=Path("big_folder"), help="a new folder")
    parser.add_argument("--pictures", type=int, default=3000)
    parser.add_argument("--methods", nargs="+", choices=_METHODS, default=list(_METHODS))
    parser.add_argument("--outputs", nargs="+", choices=_OUTPUTS, default=_OUTPUTS)
    arguments = parser.parse_args()
    if arguments.check == "grouping":
        grouping(arguments.pictures)
        return
    save_encoder(arguments.scratch / "encoder")
    if arguments.check == "kills":
        kills(
            arguments.model,
            arguments.scratch,
            arguments.pictures,
            arguments.methods,
            arguments.outputs,
        )
    else:
        memory(arguments.model, arguments.scratch, arguments.pictures)


if __name__ == "__main__":
    main()
