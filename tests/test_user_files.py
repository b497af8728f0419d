"""The files that a user's code reads make its jobs stale, and no others do."""

import json
import os
import re
import shutil
import subprocess
import sys

import h5py
import lmdb
import numpy as np
import pandas as pd
import pytest
import torch
from safetensors.torch import save_file
from tokenizers import Tokenizer, models

from capswitch.core.digests import Digests, digest_of, file_digest, visible_files
from capswitch.provenance import user_files

from helpers import CHECKOUT

MANUAL = (CHECKOUT / "docs" / "plugins.md").read_text()
EXAMPLES = re.findall(r"```python\n(.*?)```", MANUAL, re.DOTALL)
(SHOW_TELL,) = (code for code in EXAMPLES if '"show_tell"' in code)

# What a function of a plug-in does, and the files that its job then rests on.
USES = {
    "open('words.txt').read()": ["words.txt"],
    "(HERE / 'beside.txt').read_text()": ["beside.txt"],
    "(HERE.parent / 'outside.txt').read_text()": ["../outside.txt"],
    "import lazy": ["lazy.py", "lazy.txt"],
    "import others_helper": ["others_helper.py", "others_helper.txt"],
    "import torch; torch.load('weights.pt')": ["weights.pt"],
    "import numpy; numpy.load('weights.npy', mmap_mode='r')": ["weights.npy"],
    "from safetensors.torch import load_file; load_file('weights.st')": ["weights.st"],
    "import h5py; h5py.File('weights.h5').close()": ["weights.h5"],
    "import lmdb; lmdb.open('store', readonly=True).close()": ["store/data.mdb"],
    "import tokenizers; tokenizers.Tokenizer.from_file('tokens.json')": ["tokens.json"],
    "import pyarrow.parquet as p; p.read_table('table.parquet')": ["table.parquet"],
    "import sqlite3; sqlite3.connect('empty.db').close()": ["empty.db"],
    "import subprocess; subprocess.run(['wc', '-l', 'words.txt'])": ["words.txt"],
    "Path('absent.txt').exists()": ["absent.txt"],
    "import os; os.listdir('lists')": ["lists/*"],
    "list(Path('lists').iterdir())": ["lists/*"],
    "list(Path('lists').glob('*.txt'))": ["lists/*.txt"],
    "import glob; glob.glob('lists/*.txt')": ["lists/*.txt"],
    "open('results/made.txt').read()": [],
    "open(json.__file__).read()": [],
    "import mimetypes, shutil; mimetypes.init(); shutil.which('sh')": [],
    "Path('log.txt').write_text(''); Path('log.txt').resolve().read_text()": [],
    "import torch; torch.save([], 'cache.pt'); torch.load('cache.pt')": [],
    "import h5py; h5py.File('cache.h5', 'w').close(); h5py.File('cache.h5').close()": [],
    "import sqlite3; sqlite3.connect('cache.db').execute('create table t (a)')": [],
}
AT_LOAD = ["at_load.txt", "shared.py"]
PLUGIN = """import json
from pathlib import Path
import shared
HERE = Path(__file__).parent
shared.read(HERE / "at_load.txt")
"""
# In a process of its own, since an audit hook cannot be removed.
DRIVER = """import json, sys
from pathlib import Path
from capswitch.core import file_hooks, user_code
from capswitch.provenance import user_files
from capswitch.stages.shared.task import Job, Task

file_hooks.install()
plugin = Path(sys.argv[1])
user_code.run_file(plugin.with_name("other.py"), "other")
module, code_files, lists = user_code.run_file(plugin, "mine"), {"mine": plugin}, []
for number, function in enumerate(module.FUNCTIONS):
    task = Task(Job("ce", "", {}, {}, {}, {}, ""), None, Path(f"results/{number}"))
    task.out.mkdir()
    with user_files.logging_uses(task, code_files):
        function()
    lists.append(user_files.finished_list(task.out, code_files))
Path("results/lists.json").write_text(json.dumps(lists))
"""


def write_files(folder, texts):
    for name, text in texts.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    """A project with a study and plug-ins beside it, and the list that each of USES gave."""
    project = tmp_path_factory.mktemp("project")
    study, ideas = project / "study", project / "ideas"
    functions = "".join(f"def f{n}(): {use}\n" for n, use in enumerate(USES))
    listed = ", ".join(f"f{n}" for n in range(len(USES)))
    reads_text = "open(__file__.replace('.py', '.txt')).read()"
    code = {
        "mine.py": f"{PLUGIN}{functions}FUNCTIONS = [{listed}]",
        "other.py": "import shared, others_helper; shared.read(__file__.replace('.py', '.txt'))",
        "shared.py": "def read(path): return open(path).read()",
        "lazy.py": reads_text,
        "others_helper.py": reads_text,
    }
    names = ("at_load", "beside", "lazy", "other", "others_helper", "../outside")
    write_files(ideas, code | {f"{name}.txt": name for name in names})
    write_files(
        study, dict.fromkeys(["words.txt", "empty.db", "lists/a.txt", "results/made.txt"], "")
    )
    torch.save(torch.ones(1), study / "weights.pt")
    np.save(study / "weights.npy", np.ones(1))
    save_file({"a": torch.ones(1)}, study / "weights.st")
    h5py.File(study / "weights.h5", "w").close()
    lmdb.open(str(study / "store")).close()
    Tokenizer(models.BPE()).save(str(study / "tokens.json"))
    pd.DataFrame({"a": [1]}).to_parquet(study / "table.parquet")
    subprocess.run([sys.executable, "-c", DRIVER, ideas / "mine.py"], cwd=study, check=True)
    lists = json.loads((study / "results" / "lists.json").read_text())
    return project, dict(zip(USES, lists, strict=True))


@pytest.mark.parametrize("use", USES)
def test_a_job_lists_what_its_plugin_reads(recorded, use):
    entries = recorded[1][use]
    names = [os.path.normpath(f"{each['path']}/{each.get('pattern', '')}") for each in entries]
    assert sorted(names) == sorted([*AT_LOAD, *USES[use]])


@pytest.mark.parametrize(
    ("name", "text", "changed"),
    [
        ("study/words.txt", "edited", {"words.txt"}),
        ("study/words.txt", None, {"words.txt"}),
        ("study/absent.txt", "", {"absent.txt"}),
        ("study/lists/b.txt", "", {"lists/*", "lists/*.txt"}),
        ("study/lists/b.md", "", {"lists/*"}),
        ("ideas/beside.txt", "edited", {"beside.txt"}),
        ("outside.txt", "edited", {"../outside.txt"}),
        ("ideas/other.txt", "edited", set()),
    ],
)
def test_a_copied_project_sees_its_own_changes(
    recorded, tmp_path, monkeypatch, name, text, changed
):
    shutil.copytree(recorded[0], tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path / "study")
    entries = [entry for listed in recorded[1].values() for entry in listed]
    code_files = {"mine": tmp_path / "ideas" / "mine.py"}
    assert user_files.changed(entries, code_files, Digests()) == []
    if text is None:
        (tmp_path / name).unlink()
    else:
        (tmp_path / name).write_text(text)
    assert set(user_files.changed(entries, code_files, Digests())) == changed


def test_a_folder_counts_its_linked_subfolders_and_no_loop(tmp_path):
    write_files(tmp_path, {"features/a": "a", "features/deep/b": "b", "elsewhere/c": "c"})
    features, elsewhere = tmp_path / "features", tmp_path / "elsewhere"
    plain = {"./a": file_digest(features / "a"), "deep/b": file_digest(features / "deep/b")}
    assert Digests().of(features) == digest_of(plain)
    (features / "linked").symlink_to(elsewhere)
    (features / "up").symlink_to(tmp_path)
    (elsewhere / "back").symlink_to(features)
    assert sorted(visible_files(features)) == ["./a", "deep/b", "linked/c"]
    before = Digests().of(features)
    (elsewhere / "c").write_text("edited")
    assert Digests().of(features) != before


RETRIEVER = """from pathlib import Path
import torch
from safetensors.torch import load_file

class Retriever:
    def __init__(self, device):
        self.weights = load_file(Path(__file__).parent / "weights.safetensors")

    def embed_images(self, ids, paths):
        assert all(path.read_bytes() for path in paths)
        return self.weights["image"].expand(len(ids), -1)

    def embed_captions(self, captions):
        import text_tower
        return text_tower.SIGN * torch.tensor([[1.0, 0.0]] * len(captions))
"""


def test_a_retrievers_weights_and_imports_rerun_the_scores(study):
    folder = study.root / "retriever"
    write_files(folder, {"mine.py": RETRIEVER, "text_tower.py": "SIGN = 1"})
    save_file({"image": torch.tensor([1.0, 0.0])}, folder / "weights.safetensors")
    study.set({"evaluate.retriever": "../retriever/mine.py"})
    study.run("dvc", "repro")
    listed = study.record("score_val/att2in-seed0")["notes"]["user_files"]
    assert {entry["path"] for entry in listed} == {"text_tower.py", "weights.safetensors"}
    assert {float(row["cosine"]) for row in study.summary()} == {100}

    save_file({"image": torch.tensor([3.0, 4.0])}, folder / "weights.safetensors")
    with study.watching() as worked:
        study.run("dvc", "repro")
    assert worked == {"score_val", "decode_test", "score_test", "export", "summary"}
    assert {round(float(row["cosine"])) for row in study.summary()} == {60}
    assert "Running stage 'report'" not in study.run("dvc", "repro")


SCALED = """
        import os, scaling
        self.scale = scaling.read_scale()
        if self.training and "CRASH" in os.environ and list(Path("results").rglob("checkpoint*")):
            raise RuntimeError("a crash")
        return (self.scale * self.image"""
CE = "ce/show_tell-seed0"


@pytest.fixture
def scaled(study):
    """A study whose architecture reads scale.txt, through a module imported inside a method."""
    model = SHOW_TELL.replace("\n        return (self.image", SCALED)
    files = {
        "my_model.py": f"from pathlib import Path\n{model}",
        "scaling.py": "def read_scale(): return float(open('scale.txt').read())",
        "scale.txt": "1",
    }
    write_files(study.folder, files)
    study.set({"plugins": ["my_model.py"], "models": ["show_tell"], "ce.epochs": 2})
    study.set({"architectures.show_tell.hidden_size": 8})
    return study


def train(study, **options):
    return study.run("snakemake", f"results/{CE}/weights.safetensors", **options)


def test_a_checkpoint_a_pin_and_a_backup_mind_a_plugins_data(scaled, tmp_path):
    study, scale = scaled, scaled.folder / "scale.txt"
    study.environment["CRASH"] = "1"
    assert "RuntimeError: a crash" in train(study, fails=True)
    del study.environment["CRASH"]
    assert "resum" in train(study.copy(tmp_path / "moved"))
    scale.write_text("2")
    assert "resum" not in train(study)
    weights = study.record(CE)["made"]

    scale.write_text("3")
    planned = study.run("snakemake", "--dry-run")
    assert re.search(rf"{CE} will be replaced.*scale.txt.*under pin", planned)
    unpinned = (study.folder / "params.yaml").read_text()
    study.set({"pin": ["show_tell"]})
    assert f"despite a new version: {CE}" in train(study)
    assert study.record(CE)["made"] == weights

    # As after DVC's checkout, which leaves only the backup.
    (study.folder / "params.yaml").write_text(unpinned)
    study.environment["DVC_STAGE"] = "rl"
    shutil.rmtree(study.results / CE)
    train(study)
    assert study.record(CE)["made"] != weights
    scale.write_text("2")
    assert "put back" in train(study)


@pytest.mark.full
def test_several_processes_and_a_queued_experiment_share_the_list(scaled):
    study = scaled
    study.set({"processes": 2})
    study.run("dvc", "repro")
    notes = study.record(CE)["notes"]
    assert notes["processes"] == 2
    assert {entry["path"] for entry in notes["user_files"]} == {"scale.txt", "scaling.py"}
    with (study.folder / ".gitignore").open("a") as ignored:
        ignored.write("scale.txt\n")
    study.commit()
    printed = study.run("dvc", "exp", "run", "--temp")
    assert "Nothing to be done" in printed
    assert "will be replaced" not in printed
    assert "done in" not in printed
