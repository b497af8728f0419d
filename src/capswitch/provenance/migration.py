"""Read the records of earlier releases.

They are translated whenever they are read, since `dvc checkout` can bring them back at any time.
Format 1 had a hash of the code in place of versions, and a version that is not named is 1.
"""

import unicodedata
from collections.abc import Iterator, Mapping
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
_JOIN_ACCENTS = [
    f"metric {name}"
    for name in ("cider", "bleu_1", "bleu_2", "bleu_3", "bleu_4", "rouge_l", "meteor", "spice")
]


def record(values: Mapping[str, Any]) -> dict[str, Any]:
    old = values["job"]
    inputs = {
        role: [f"{RESULTS}/{need['job']}/{need['only'] or 'record.json'}"]
        for role, need in old["needs"].items()
    }
    job = {key: old[key] for key in ("stage", "name", "params", "lineage", "copies")}
    job |= {"inputs": inputs, "versions": {}, "fingerprint": _fingerprint(old)}
    read = {_path(need): values["read"][role] for role, need in old["needs"].items()}
    return {**values, "job": job, "read": read}


def with_equal_versions(record: dict[str, Any]) -> dict[str, Any]:
    """Count a metric's version 1 as 2, where both give this record's scores.

    Version 2 joins accents that are stored apart from their letters. The second release did so
    without saying it, and other references never had any. Scoring again would train `distilled`.
    """
    job, notes = record["job"], record["notes"]
    if "evaluate" not in job["params"]:
        return record
    outdated = [key for key in _JOIN_ACCENTS if job["versions"].get(key, 1) == 1]
    by_first_release = "seconds" in notes and "code" not in notes
    if by_first_release and _has_loose_accents(RESULTS / "corpus" / "corpus.json"):
        return record
    versions = job["versions"] | dict.fromkeys(outdated, 2)
    return {**record, "job": {**job, "versions": versions}}


def _has_loose_accents(corpus: Path) -> bool:
    return not corpus.is_file() or not _is_composed(corpus.absolute(), corpus.stat().st_ctime_ns)


@lru_cache(maxsize=1)
def _is_composed(corpus: Path, _changed_at: int) -> bool:
    return unicodedata.is_normalized("NFC", corpus.read_text(encoding="utf-8"))


def attempt(folder: Path, job: Job, read: Mapping[str, str | None]) -> dict[str, Any] | None:
    """The record of unfinished work, if it was begun from the inputs that `job` has now.

    All that such a folder says of itself is its name: a fingerprint, and a digest of its inputs.
    """
    for old in _candidates(folder, job):
        by_role = {role: read.get(_path(need)) for role, need in old["needs"].items()}
        if folder.name == f"{_fingerprint(old)}-{digest_of(by_role)}":
            return record({"job": old, "read": by_role, "made": {}, "notes": {}})
    return None


def _candidates(folder: Path, job: Job) -> Iterator[dict[str, Any]]:
    order = SCRATCH / "orders" / f"{folder.name.partition('-')[0]}.json"
    if order.is_file():
        yield read_document(order, "order")["job"]
    elif job.stage == "rl" and (start := RESULTS / "ce" / job.name / "record.json").is_file():
        # The scratch folder may have been deleted. For the longest stage, rebuild what it held.
        ce = read_document(start, "record")["job"]
        if "code" in ce:
            code = {name: ce["code"][name] for name in ce["code"] if "cross_entropy" not in name}
            step, _, body = ce["entries"]
            first = {"job": f"ce/{job.name}", "fingerprint": _fingerprint(ce), "only": None}
            yield {
                **vars(job),
                "entries": [step, "capswitch.training.self_critical:SelfCritical", body],
                "code": code | _RL_CODE,
                "needs": ce["needs"] | {"start": first},
            }


def _path(need: Mapping[str, Any]) -> str:
    return str(RESULTS / need["job"] / (need["only"] or ""))


def _fingerprint(old: Mapping[str, Any]) -> str:
    recipe = digest_of([old["entries"], old["params"], old["code"]])
    return digest_of([f"{old['stage']}/{old['name']}".rstrip("/"), recipe, old["needs"]])
