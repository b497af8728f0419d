"""Read what a study's test scores really rest on, to hold it against Honda et al.'s experiment."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from safetensors import safe_open

from capswitch.core.files import read_document
from capswitch.core.run_id import RunId
from capswitch.data.corpus import Corpus
from capswitch.data.features.store import FeatureStore
from capswitch.data.lengths import with_limits
from capswitch.models.foreign.torch_file import read_torch_file
from capswitch.report.comparability import Features, Setup, is_karpathy_split
from capswitch.stages.shared.task import HUMAN, Task


def read_setups(task: Task, runs: Sequence[str], corpus: Corpus, is_coco: bool) -> dict[str, Setup]:
    """Return each model's setup, or none if the study is not on COCO. `task` is the summary's."""
    split_sizes = Counter(example.split for example in corpus.examples)
    test_ids = [example.id for example in corpus.split("test")]
    if not is_coco and not is_karpathy_split(split_sizes, test_ids):
        return {}
    vsepp = _vsepp_options(task)
    setups = {}
    for model, run in {RunId.parse(run).model: run for run in runs}.items():  # seeds are alike
        decoding = task.history[f"decode_test/{run}"].job
        folder = task.folders("rl")[run]
        (store,) = decoding.inputs.get("model_features") or decoding.inputs["features"]
        settings = dict(decoding.lineage)
        if settings["decode.max_steps"] == "auto":
            filled = with_limits(decoding.params, corpus)
            settings["decode.max_steps"] = filled["decode"]["max_steps"]
        setups[model] = Setup(
            split_sizes,
            test_ids,
            _features(Path(store)),
            read_document(folder / "model.json", "captioner")["settings"].get("sizes", {}),
            _vocabulary_size(folder / "weights.safetensors"),
            settings,
            vsepp,
        )
    # People's captions are scored on the same images, by the same metrics.
    return setups | {HUMAN: next(iter(setups.values()))}


def _features(path: Path) -> Features:
    store = FeatureStore(path)
    regions = [rows.stop - rows.start for rows in store.rows.values()]
    return Features(store.origin["backbone"], store.size, min(regions), max(regions))


def _vocabulary_size(weights: Path) -> int:
    """Return the number of the classifier's rows, or 0 if it has another name."""
    with safe_open(weights, framework="numpy") as file:
        if "output.weight" not in set(file.keys()):
            return 0
        return int(file.get_slice("output.weight").get_shape()[0])


def _vsepp_options(task: Task) -> dict[str, Any] | None:
    """Return the options stored in the retriever's checkpoint, or None if it is no VSE++."""
    lineage = task.job.lineage
    if "evaluate.retriever_vocabulary" not in lineage:
        return None
    checkpoint = Path(task.context.place(lineage["evaluate.retriever"]))
    return dict(vars(read_torch_file(checkpoint)["opt"]))
