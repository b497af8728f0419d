import ast
import subprocess
import sys

import pytest

from helpers import CHECKOUT

PACKAGE = CHECKOUT / "src" / "capswitch"
LAYERS = [
    "data",
    "models",
    "decoding",
    "metrics",
    "training",
    "switch",
    "report",
    "pipeline",
    "api",
    "commands",
    "cli",
    "__init__",
]
MODULES = sorted(PACKAGE.rglob("*.py"))


def imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path}: fingerprints follow absolute imports only"
            yield node.module


def height(name):
    """The modules at the package's root lie below all layers."""
    return LAYERS.index(name) if name in LAYERS else -1


def loaded_by(code):
    script = f"{code}\nimport sys\nprint(*sys.modules)"
    return set(subprocess.check_output([sys.executable, "-c", script], text=True).split())


def test_imports_point_to_lower_layers_only():
    for path in MODULES:
        layer = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        for name in imports(path):
            root, _, rest = name.partition(".")
            if root == "capswitch":
                assert height(rest.partition(".")[0]) <= height(layer), (path, name)
            assert root != "mlflow" or layer == "pipeline", path


@pytest.mark.parametrize(
    "path", sorted(PACKAGE.glob("*/**/__init__.py")), ids=lambda p: p.parent.name
)
def test_packages_hold_only_tables_since_fingerprints_leave_them_out(path):
    for node in ast.parse(path.read_text()).body:
        assert isinstance(ast.literal_eval(node.value), str | dict)


def test_the_library_runs_on_a_bare_node():
    names = [
        "capswitch." + ".".join(path.relative_to(PACKAGE).with_suffix("").parts)
        for path in MODULES
        if path.parent.name in ("data", "models", "decoding", "training", "switch")
        and not any(name.startswith("transformers") for name in imports(path))
    ]
    heavy = {"snakemake", "dvc", "mlflow", "pycocoevalcap", "pandas", "pydantic", "transformers"}
    assert not heavy & loaded_by(f"import {', '.join(names)}")


def test_w10_the_command_line_imports_nothing_heavy():
    assert not {"torch", "mlflow", "numpy", "pydantic"} & loaded_by("import capswitch.cli")
