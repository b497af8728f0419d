"""Real studies on disk, driven through the real snakemake, dvc and git."""

import compileall
import csv
import json
import os
import re
import shutil
import subprocess
import sys
import tarfile
import time
from contextlib import contextmanager
from pathlib import Path

from ruamel.yaml import YAML
from safetensors.torch import load_file

from capswitch.api.workspace import init_study
from capswitch.config.loading import assign
from capswitch.data.scenes import write_scenes
from capswitch.stages.shared.task import Job

import fork_server
from helpers import CHECKOUT, same_weights

STAGES = [
    *("data", "corpus", "features", "retriever", "ce", "rl", "finetune"),
    *("decode_val", "score_val", "decode_test", "score_test", "export", "summary"),
]
BASE_STAGES = {"image_tokens", "states", "model_features"}  # only a study with a base has these
SMALLER_THAN_SMOKE = [
    "vocabulary.min_count=2",
    "features.batch_size=4",
    "retriever.epochs=2",
    "retriever.batch_size=10",
    "ce.epochs=3",
    "ce.batch_size=4",
    "ce.lr=0.005",  # so low that RL still gains on validation, and its weights are kept
    "rl.epochs=2",
    "rl.batch_size=8",
    "finetune.lr=[0.01]",
    "finetune.beta_prime=[1.0]",
    "decode.beam_size=2",
    "tracking.enabled=false",
    "report.enabled=false",
    "dial.detail=[]",
    "rerank.enabled=false",
    "comparisons.methods=[]",
    "diversity.enabled=false",
]
OPTIONAL_WORK = {
    "report.enabled": True,
    "dial.detail": [0.5, 1.0],
    "rerank.enabled": True,
    "distil.enabled": True,
    "distil.epochs": 1,
    "distil.guidance": 0.3,
    "distil.length_weight": 1.0,
    "distil.captions_per_image": 2,
    "rerank.detail": [0.0, 1.0],
    "rerank.guidance": 0.5,
    "rerank.length_weight": [0.5],
    "rerank.listener_weight": [0.0, 3.0],
    "evaluate.metrics": ["oor", "coverage", "hypernyms", "tiger"],
    "comparisons.methods": ["partial_off_policy", "top_k"],
    "comparisons.switch_on": ["partial_off_policy"],
    "comparisons.partial_off_policy.epsilon": [0.0, 0.5],
    "comparisons.top_k.k": [2, 5],
}
AWKWARD = ["<script>alert(1)</script> a dog", "=1+1 a dog", "50% & more_dogs"]
ARCHIVES = {"5c69070": "format_1.tar.xz", "fe4f275": "fe4f275.tar.xz"}
GIT_IDENTITY = {
    f"GIT_{role}_{key}": value
    for role in ("AUTHOR", "COMMITTER")
    for key, value in (("NAME", "Tests"), ("EMAIL", "tests@example.org"))
}


class Study:
    """A root with a study, a user's data, and an installed capswitch that tests may edit."""

    fork_server = None  # its address

    def __init__(self, root):
        self.root = Path(root)
        self.folder = self.root / "study"
        self.data = self.root / "photos"
        self.site = self.root / "site"
        self.results = self.folder / "results"
        self.environment = {
            **{key: value for key, value in os.environ.items() if not key.startswith("MLFLOW")},
            **GIT_IDENTITY,
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "PYTHONPATH": str(self.site),
            "DVC_SITE_CACHE_DIR": str(self.root / "dvc-site-cache"),
            "MLFLOW_DISABLE_TELEMETRY": "true",
        }

    @classmethod
    def installed(cls, root):
        study = cls(root)
        package = study.site / "capswitch"
        shutil.copytree(CHECKOUT / "src" / "capswitch", package)
        for name in ("workflow", "profiles"):
            shutil.copytree(CHECKOUT / name, package / "template" / name)
        for name in ("Snakefile", "dvc.yaml", "params.yaml"):
            shutil.copy(CHECKOUT / name, package / "template")
        shutil.copy(fork_server.__file__, study.site / "sitecustomize.py")
        compileall.compile_dir(study.site, quiet=1)
        return study

    @classmethod
    def of_release(cls, root, release, name):
        """Return the study 'finished' or 'halfway', as capswitch at that commit left it."""
        study = cls.installed(root)
        unpack_study(release, name, study.folder)
        study.run("git", "init", "--quiet")
        study.commit()
        return study

    @classmethod
    def of_format_1(cls, root, name):
        return cls.of_release(root, "5c69070", name)

    @classmethod
    def new(cls, root):
        study = cls.installed(root)
        write_scenes(study.data, {"train": 40, "val": 8, "test": 8}, seed=0)
        init_study(study.folder, "smoke", SMALLER_THAN_SMOKE)
        study.set({"data.path": "../photos"})
        return study

    def copy(self, root):
        shutil.copytree(self.root, root, symlinks=True, dirs_exist_ok=True)
        return Study(root)

    def start(self, *command, **options):
        """Start the command in a new process group, so that a test can kill all of it."""
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, **options}
        options.setdefault("env", self.environment)
        return subprocess.Popen(
            command, cwd=self.folder, text=True, start_new_session=True, **options
        )

    def run(self, *command, fails=False, cold=False, **options):
        """Return the command's output. Unless `cold`, its Python starts from the fork server."""
        warm = {} if cold else {fork_server.ADDRESS_VARIABLE: self.fork_server}
        process = self.start(*command, env=self.environment | warm, **options)
        output = process.communicate()[0]
        assert (process.returncode != 0) == fails, output
        assert "Traceback" not in output, output
        return output

    def commit(self, message="work"):
        self.run("git", "add", "--all")
        self.run("git", "commit", "--quiet", "--allow-empty", "--message", message)
        return self.run("git", "rev-parse", "HEAD").strip()

    def set(self, changes):
        yaml, path = YAML(), self.folder / "params.yaml"
        document = yaml.load(path)
        for key, value in changes.items():
            assign(document, key, value)
        yaml.dump(document, path)

    def edit_source(self, module, old, new):
        path = self.site / "capswitch" / module
        assert old in path.read_text()
        path.write_text(path.read_text().replace(old, new))

    def raise_version(self, name):
        """Raise the version of a stage, or of a component in its module and in the catalogue."""
        package = self.site / "capswitch"
        stage = package / "stages" / f"{name}.py"
        if stage.exists():
            places = [(stage, "^VERSION = ")]
        else:
            in_decorator = rf'^@\w+\(\s*"{name}",[^@]*?version='
            places = [(path, in_decorator) for path in package.rglob("*.py")]
            places.append((package / "core" / "catalogue.json", f'"name": "{name}", "version": '))
        raised = 0
        for path, before_number in places:
            pattern = rf"({before_number})(\d+)"
            text, count = re.subn(pattern, r"\g<1>1\2", path.read_text(), flags=re.MULTILINE)
            if count:
                path.write_text(text)
            raised += count
        assert raised, f"{name} has no version"

    def edit_caption(self, image, caption):
        path = self.data / "dataset_scenes.json"
        document = json.loads(path.read_text())
        document["images"][image]["sentences"][0]["raw"] = caption
        path.write_text(json.dumps(document))

    def touch_everything(self):
        for path in sorted(self.root.rglob("*"), reverse=True):
            if path.is_file() and ".git" not in path.parts:
                os.utime(path)

    def _log_lines(self):
        logs = (self.folder / "logs").rglob("*.log")
        return {path: (path.stat().st_mtime_ns, path.read_text()) for path in logs}

    @contextmanager
    def watching(self):
        """Yield a set that ends up with the stages that did their work, by their logs."""
        before, worked = self._log_lines(), set()
        yield worked
        for path, (changed, text) in self._log_lines().items():
            last_line = text.rstrip().rpartition("\n")[2]
            if (changed, text) != before.get(path) and "done in" in last_line:
                worked.add(path.relative_to(self.folder / "logs").with_suffix("").parts[0])

    def record(self, job):
        return json.loads((self.results / job / "record.json").read_text())

    def curve(self, job):
        return json.loads((self.results / job / "curve.json").read_text())

    def weights(self, job):
        return load_file(self.results / job / "weights.safetensors")

    def rl_changed_the_weights(self, run="att2in-seed0"):
        """Return False if no validation beat the CE weights, so that RL only passed them on."""
        return not same_weights(self.weights(f"ce/{run}"), self.weights(f"rl/{run}"))

    def summary(self):
        with (self.results / "summary.csv").open() as file:
            return list(csv.DictReader(file))

    def outputs(self):
        """Return the bytes of every file that the summary rests on, except the records."""
        found, waiting = {"summary.csv": (self.results / "summary.csv").read_bytes()}, {"summary"}
        while waiting:
            job = waiting.pop()
            record = self.record(job)
            waiting |= set(Job(**record["job"]).needs)
            for name in record["made"]:
                made = self.results / job / name
                for path in filter(Path.is_file, [made, *made.rglob("*")]):
                    found[str(path.relative_to(self.results))] = path.read_bytes()
        return found

    def from_scratch(self, root):
        """Return a study that has run the same parameters, data and code in an empty folder."""
        fresh = Study(root)
        shutil.copytree(self.data, fresh.data)
        shutil.copytree(self.site, fresh.site)
        shutil.copytree(self.folder / "profiles", fresh.folder / "profiles")
        for name in ("Snakefile", "params.yaml"):
            shutil.copy(self.folder / name, fresh.folder)
        fresh.run("snakemake")
        return fresh


def unpack_study(release, name, folder):
    """Unpack a release's study to the folder, with its own data beside it if it has any."""
    unpacked = folder.with_name("unpacked")
    with tarfile.open(CHECKOUT / "tests" / "fixtures" / ARCHIVES[release]) as archive:
        archive.extractall(unpacked, filter="data")
    (unpacked / name).rename(folder)
    if (unpacked / "photos").exists():
        (unpacked / "photos").rename(folder.with_name("photos"))


def unpack_format_1(name, folder):
    unpack_study("5c69070", name, folder)


def differing(first, second):
    return sorted(
        name for name in first.keys() | second.keys() if first.get(name) != second.get(name)
    )


def wait_for(condition, process=None, pause=0.002):
    deadline = time.monotonic() + 300
    while not (found := condition()):
        assert process is None or process.poll() is None, process.communicate()[0]
        assert time.monotonic() < deadline
        time.sleep(pause)
    return found


def client_of(study, uri=None):
    from mlflow import MlflowClient

    return MlflowClient(uri or f"sqlite:///{study.folder / 'mlflow.db'}")


def runs_of(client):
    experiment = client.get_experiment_by_name("smoke")
    runs = client.search_runs([experiment.experiment_id]) if experiment else []
    parents = [run for run in runs if "mlflow.parentRunId" not in run.data.tags]
    return parents, [run for run in runs if "mlflow.parentRunId" in run.data.tags]
