"""Read the records of earlier releases.

They are translated whenever they are read, since `dvc checkout` can bring them back at any time.
Format 1 had a hash of the code in place of versions, and a version that is not named is 1.
"""

import unicodedata
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

from capswitch.core.digests import digest_of
from capswitch.core.files import read_document
from capswitch.stages.shared.task import RESULTS, SCRATCH, Job

# The modules that format 1 hashed for `rl`, and not for `ce`.
_RL_CODE = {
    "capswitch.training.rewards": "c2e34fcffc54ec48",
    "capswitch.training.self_critical": "63a31fcf0ea520db",
}
_METRICS_THAT_JOIN_ACCENTS = [
    f"metric {name}"
    for name in ("cider", "bleu_1", "bleu_2", "bleu_3", "bleu_4", "rouge_l", "meteor", "spice")
]


def record(values: Mapping[str, Any]) -> dict[str, Any]:
    """Return a record of format 1 in the present format."""
    old_job = values["job"]
    inputs, read = {}, {}
    for role, need in old_job["needs"].items():
        inputs[role] = [f"{RESULTS}/{need['job']}/{need['only'] or 'record.json'}"]
        read[_input_path(need)] = values["read"][role]
    job = {key: old_job[key] for key in ("stage", "name", "params", "lineage", "copies")}
    job |= {"inputs": inputs, "versions": {}, "fingerprint": _old_fingerprint(old_job)}
    return {**values, "job": job, "read": read}


def with_equal_versions(record: dict[str, Any]) -> dict[str, Any]:
    """Return the record with a metric's version 1 counted as 2, where both give its scores.

    Version 2 joins accents that are stored apart from their letters. Release 0.2.0 did so
    under version 1, and other references never had any. Scoring again would train `distilled`.
    """
    job, notes = record["job"], record["notes"]
    if "evaluate" not in job["params"]:
        return record
    outdated = [key for key in _METRICS_THAT_JOIN_ACCENTS if job["versions"].get(key, 1) == 1]
    by_first_release = "seconds" in notes and "code" not in notes
    if by_first_release and _has_loose_accents(RESULTS / "corpus" / "corpus.json"):
        return record
    versions = job["versions"] | dict.fromkeys(outdated, 2)
    return {**record, "job": {**job, "versions": versions}}


def _has_loose_accents(corpus: Path) -> bool:
    """Return whether the corpus may hold accents that are stored apart from their letters."""
    return not corpus.is_file() or not _is_composed(corpus.absolute(), corpus.stat().st_ctime_ns)


@lru_cache(maxsize=1)
def _is_composed(corpus: Path, _changed_at: int) -> bool:
    """Return whether the file is in Unicode's NFC. The time only keeps the cache current."""
    return unicodedata.is_normalized("NFC", corpus.read_text(encoding="utf-8"))


def attempt(folder: Path, job: Job, read: Mapping[str, str | None]) -> dict[str, Any] | None:
    """Return a record for unfinished work of format 1, if it began from the job's present inputs.

    Such a folder has no record. Its name is a fingerprint, and a digest of its inputs.
    """
    old_job = _old_job_of(folder, job)
    if old_job is None:
        return None
    by_role = {role: read.get(_input_path(need)) for role, need in old_job["needs"].items()}
    if folder.name != f"{_old_fingerprint(old_job)}-{digest_of(by_role)}":
        return None
    return record({"job": old_job, "read": by_role, "made": {}, "notes": {}})


def _old_job_of(folder: Path, job: Job) -> dict[str, Any] | None:
    """Return the job, in format 1, that may have begun the work in this folder."""
    fingerprint = folder.name.partition("-")[0]
    order = SCRATCH / "orders" / f"{fingerprint}.json"
    if order.is_file():
        return dict(read_document(order, "order")["job"])
    # The scratch folder may have been deleted. For the longest stage, rebuild what it held.
    return _rebuilt_rl_job(job) if job.stage == "rl" else None


def _rebuilt_rl_job(job: Job) -> dict[str, Any] | None:
    """Return the RL job as format 1 described it, if its CE model's record is of that format."""
    ce_record = RESULTS / "ce" / job.name / "record.json"
    if not ce_record.is_file():
        return None
    ce = read_document(ce_record, "record")["job"]
    if "code" not in ce:
        return None
    code = {
        module: digest for module, digest in ce["code"].items() if "cross_entropy" not in module
    }
    stage_entry, _, body_entry = ce["entries"]
    start = {"job": f"ce/{job.name}", "fingerprint": _old_fingerprint(ce), "only": None}
    return {
        **vars(job),
        "entries": [stage_entry, "capswitch.training.self_critical:SelfCritical", body_entry],
        "code": code | _RL_CODE,
        "needs": ce["needs"] | {"start": start},
    }


def _input_path(need: Mapping[str, Any]) -> str:
    """Return the file or folder that an entry of format 1's `needs` stands for."""
    return str(RESULTS / need["job"] / (need["only"] or ""))


def _old_fingerprint(old_job: Mapping[str, Any]) -> str:
    recipe = digest_of([old_job["entries"], old_job["params"], old_job["code"]])
    job_id = f"{old_job['stage']}/{old_job['name']}".rstrip("/")
    return digest_of([job_id, recipe, old_job["needs"]])
