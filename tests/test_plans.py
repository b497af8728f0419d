"""Every preset plans the jobs in plans.json: the same parameters, versions and inputs.

A study runs a job again when any of those changes. If a change is meant to do that, or to add a
job, renew the file: pytest tests/test_plans.py --renew-plans
"""

import hashlib
import json
import pickle
from pathlib import Path

import pytest
from huggingface_hub import constants

from capswitch.api.workspace import preset_params
from capswitch.core.files import write_document, write_json, write_text
from capswitch.metrics import objects
from capswitch.pipeline import launcher
from capswitch.stages import CONCLUSIONS

from helpers import CHECKOUT
from mock_hub import go_offline

PLANS = CHECKOUT / "tests" / "fixtures" / "plans.json"
PARTS = ("params", "inputs", "lineage", "versions", "fingerprint")
PRESETS = sorted(path.stem for path in (CHECKOUT / "workflow" / "presets").glob("*.yaml"))
# Each is a preset, then what `capswitch init --set` would change in it.
VARIANTS = {
    "own data": ["photos", "data.path=photos", "data.subset.train=20"],
    "imported features": ["smoke", "features.path=features", "features.boxes=boxes"],
    "imported tags": ["smoke", "features.path=features", "features.tags=tags.json"],
    "exported base": ["smoke", "base=export", "comparisons.methods=[top_k, nucleus, entropy]"],
    "head_rl": ["vlm", "chat.head_rl=true", "comparisons.methods=[top_k]"],
    "own retriever": ["smoke", "evaluate.retriever=retriever.py"],
    "no optional work": ["smoke", "rerank.enabled=false", "dial.detail=[]", "report.enabled=false"],
    "pretrained aids": [
        "comparisons",
        "models=[updown]",
        "seed=[3, 4]",
        "comparisons.methods=[nli, clip_reward, cvae]",
        "comparisons.switch_on=[ce, cvae]",
        "comparisons.nli_model=facebook/bart-large-mnli",
        "comparisons.reward_model=boxes",
        "listener.text_encoder=features",
        "evaluate.metrics=[tiger, clip_score, chair]",
        "decode.decoder=greedy",
        "distil.enabled=true",
    ],
}
STUDIES = {preset: [preset] for preset in PRESETS} | VARIANTS
RELEASED = {"att2in_scst": "att2in2", "updown_scst": "updown", "trans_scst": "transformer"}
PAPER_FILES = [
    "cocobu_att/1.npz",
    "runs/coco_vse++_resnet_restval_finetune/model_best.pth.tar",
    "vocab/coco_vocab.pkl",
]
HUB_MODELS = {
    "Salesforce/blip-image-captioning-base": "blip",
    "HuggingFaceTB/SmolVLM-256M-Instruct": "idefics3",
}


@pytest.fixture
def stand_ins(tmp_path, monkeypatch):
    """Enter a folder with every file that the studies name. A plan reads little of them."""
    monkeypatch.chdir(tmp_path)
    for name in ("features/a.npz", "boxes/a.npy", "tags.json", "retriever.py", "photos/a.jpg"):
        write_text(Path(name), f"# {name}\n")
    write_text(Path("photos/captions.csv"), "image,caption\na.jpg,a dog\n")
    write_text(Path("export/training_pictures.safetensors"), "{}")
    description = {"settings": {"architecture": "updown"}, "features": {"backbone": "pixels"}}
    write_document(Path("export/model.json"), "captioner", description)

    for folder, model in RELEASED.items():
        write_text(Path("inputs", folder, "model-best.pth"), folder)
        infos = pickle.dumps({"opt": {"caption_model": model}}, protocol=2)
        Path("inputs", folder, "infos-best.pkl").write_bytes(infos)
    for name in PAPER_FILES:
        write_text(Path("inputs", name), f"# {name}\n")

    for name, model_type in HUB_MODELS.items():
        cached = tmp_path / "hub" / f"models--{name.replace('/', '--')}"
        write_text(cached / "refs" / "main", "0" * 40)
        write_json(cached / "snapshots" / ("0" * 40) / "config.json", {"model_type": model_type})
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    go_offline(monkeypatch)
    monkeypatch.setattr(launcher, "check_models", lambda *_, **__: None)  # there are no weights
    monkeypatch.setattr(launcher, "check_given_retriever", lambda *_, **__: None)
    monkeypatch.setattr(objects, "fetch_synonyms", lambda: "there is no network")


def digests_of(job):
    """Return a short digest of each part, in which the order of keys counts too."""
    # The versions of the summary and the report are a digest of all capswitch's code.
    parts = PARTS[:3] if job.stage in CONCLUSIONS else PARTS
    texts = [json.dumps(getattr(job, part)) for part in parts]
    return " ".join(hashlib.sha256(text.encode()).hexdigest()[:6] for text in texts)


@pytest.mark.parametrize("name", STUDIES)
def test_a_study_plans_its_stored_jobs(stand_ins, request, name):
    preset, *settings = STUDIES[name]
    write_text(Path("params.yaml"), preset_params(preset, settings))
    jobs = launcher.read_plan().jobs
    planned = {job_id: digests_of(job) for job_id, job in jobs.items()}
    plans = json.loads(PLANS.read_text())
    if request.config.option.renew_plans:
        plans[name] = planned
        PLANS.write_text(json.dumps(plans, indent=0, sort_keys=True) + "\n")

    assert planned.keys() == plans[name].keys()
    for job_id, job in jobs.items():
        stored = plans[name][job_id].split()
        for part, before, now in zip(PARTS, stored, planned[job_id].split(), strict=False):
            assert before == now, f"{job_id} has other {part} now: {getattr(job, part)}"
