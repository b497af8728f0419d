"""Kendall's tau-c between each metric and the experts who judged Flickr8k's captions.

Run it in a finished flickr8k study that has tiger among its metrics, and so has a matcher.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy.stats import kendalltau

from capswitch.data.readers.text_files import numbered_lines
from capswitch.data.tokens import tokenize
from capswitch.metrics.evaluation import System
from capswitch.metrics.scoring import score_systems
from capswitch.pipeline.launcher import read_plan
from capswitch.stages import STAGES
from capswitch.stages.shared.inputs import Inputs
from capswitch.stages.shared.scoring import evaluation_of
from capswitch.stages.shared.task import Task

_METRICS = ["rouge_l", "cider", "meteor", "berts_plus", "tiger", "clip_score", "judge"]


def judged_pairs(folder: Path) -> list[tuple[str, str, list[int]]]:
    """Image, caption and three ratings. A caption that is the image's own reference is left out."""
    (tokens,), (experts,) = (folder.rglob(n) for n in ("Flickr8k.token.txt", "ExpertAnnot*.txt"))
    captions = dict(line.split("\t") for _, line in numbered_lines(tokens))
    rows = (line.split() for _, line in numbered_lines(experts))
    return [
        (Path(image).stem, captions[caption], [int(rating) for rating in ratings])
        for image, caption, *ratings in rows
        if not caption.startswith(image)
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("flickr8k", type=Path, help="the folder that has ExpertAnnotations.txt")
    ids, captions, ratings = zip(*judged_pairs(parser.parse_args().flickr8k), strict=True)

    plan = read_plan({"evaluate": {"metrics": _METRICS}})
    job = plan.jobs["score_test/human"]
    task = Task(job, plan.context, job.folder)
    test = evaluation_of(Inputs(task), STAGES["score_test"].params(task), "test")
    places = list(map({image: n for n, image in enumerate(test.ids)}.__getitem__, ids))
    images = test.images and [test.images[n] for n in places]
    pairs = replace(test, examples=[test.examples[n] for n in places], images=images)
    system = System(captions, [" ".join(tokenize(caption)) for caption in captions])

    print(f"{len(ids):,} pairs, each with three ratings")
    for metric in _METRICS:
        columns, unavailable, _ = score_systems(pairs, [metric], {"judged": system})
        for reason in unavailable.values():
            print(f"{metric} is not computed: {reason}")
        for name, column in columns["judged"].items():
            if "_r_at_" in name:  # a rank among these pairs means nothing
                continue
            tau = kendalltau(column.per_image().repeat(3), np.ravel(ratings), variant="c")
            print(f"{name:20} {100 * tau.statistic:.1f}", flush=True)


if __name__ == "__main__":
    main()
