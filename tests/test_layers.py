import ast
import subprocess
import sys

from capswitch.stages import STAGES

from helpers import CHECKOUT

PACKAGE = CHECKOUT / "src" / "capswitch"
SHARED = PACKAGE / "stages" / "shared"
LAYERS = [
    *("core", "data", "models", "decoding", "metrics", "training", "switch", "report"),
    *("config", "stages", "provenance", "tracking", "pipeline", "api", "cli", "extend", "__init__"),
]
MODULES = sorted(PACKAGE.rglob("*.py"))


def imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path}: the layers are checked by absolute imports"
            yield node.module


def loaded_by(code):
    script = f"{code}\nimport sys\nprint(*sys.modules)"
    return set(subprocess.check_output([sys.executable, "-c", script], text=True).split())


def test_imports_point_to_lower_layers_only():
    for path in MODULES:
        layer = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        for name in imports(path):
            root, _, rest = name.partition(".")
            if root == "capswitch":
                assert LAYERS.index(rest.partition(".")[0]) <= LAYERS.index(layer), (path, name)
            assert root != "mlflow" or layer == "tracking", path
            assert root != "snakemake" or layer == "pipeline", path


def test_the_library_runs_on_a_bare_node():
    names = [
        "capswitch." + ".".join(path.relative_to(PACKAGE).with_suffix("").parts)
        for path in MODULES
        if path.relative_to(PACKAGE).parts[0]
        in ("data", "models", "decoding", "training", "switch")
        and not any(name.startswith("transformers") for name in imports(path))
    ]
    heavy = {"snakemake", "dvc", "mlflow", "pycocoevalcap", "pandas", "pydantic", "transformers"}
    assert not heavy & loaded_by(f"import {', '.join(names)}")


def test_the_command_line_imports_nothing_heavy():
    assert not {"torch", "mlflow", "numpy", "pydantic"} & loaded_by("import capswitch.cli")


def test_planning_imports_every_stage_but_nothing_that_computes():
    loaded = loaded_by("import capswitch.pipeline.launcher")
    assert {f"capswitch.stages.{stage}" for stage in STAGES} <= loaded
    assert not {"torch", "pandas", "h5py", "matplotlib", "transformers"} & loaded


def test_a_job_imports_no_workflow_tool():
    """Stages import their work only as they run, so import what they share as well."""
    shared = [f"capswitch.stages.shared.{path.stem}" for path in SHARED.glob("[!_]*.py")]
    loaded = loaded_by(f"import capswitch.provenance.worker, {', '.join(shared)}")
    assert "torch" in loaded
    assert not {"snakemake", "dvc", "mlflow", "transformers"} & loaded
