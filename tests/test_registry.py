"""The decorators register components, and the catalogue repeats that for planning."""

import re
import runpy
import shutil
import subprocess
import sys
from typing import Literal

import pytest

from capswitch.core import registry
from capswitch.core.catalogue import CATALOGUE, format_catalogue
from capswitch.core.param_types import Count, Share
from capswitch.core.signatures import Key

from helpers import CHECKOUT

PACKAGE = CHECKOUT / "src" / "capswitch"
WRITE_CATALOGUE = CHECKOUT / "tools" / "write_catalogue.py"


def test_the_catalogue_is_current():
    text = runpy.run_path(WRITE_CATALOGUE)["catalogue_text"]()
    assert CATALOGUE.read_text() == text, "Run `make generate`."


def test_every_decorator_in_the_source_is_in_the_catalogue():
    kinds = "|".join(components.kind for components in registry.REGISTRIES)
    in_source = []
    for path in PACKAGE.rglob("*.py"):
        in_source += re.findall(rf'^@({kinds})\(\s*"(\w+)"', path.read_text(), re.MULTILINE)
    listed = []
    for components in registry.REGISTRIES:
        listed += [(components.kind, name) for name in components.built_in]
    assert sorted(in_source) == sorted(listed), "List the module in core/registry.py."


def test_keys_and_traits_survive_the_catalogue():
    assert registry.CLASSIFIER_LOSSES["tau_norm"].keys == {"tau": Key(Share, 0.2)}
    beam_keys = registry.DECODERS["beam"].keys
    assert beam_keys["beam_size"] == Key(Count, 5)
    assert beam_keys["length_penalty"] == Key(Literal["none", "average", "wu"], "none")
    assert registry.OBJECTIVES["cvae"].sampling == ("draw_set", "spread")
    for components in registry.REGISTRIES:
        for component in components.built_in.values():
            assert component.load().__module__ == component.module


def test_stacked_decorators_keep_their_order():
    assert list(registry.SAMPLERS.built_in)[2:4] == ["top_p", "nucleus"]


def test_a_type_that_the_catalogue_cannot_hold_is_named():
    with pytest.raises(TypeError, match="Annotate 'size' with a Literal or one of Count"):
        format_catalogue([{"keys": {"size": Key(int | None, 1)}}])


def test_reading_the_catalogue_imports_no_component():
    script = (
        "import sys; from capswitch.core.registry import REGISTRIES\n"
        "assert all(len(components) for components in REGISTRIES); print(*sys.modules)"
    )
    imported = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert not imported & {"torch", *registry.METRICS.modules}


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("version=", "version=9"),
        ("systems: Sequence[System])", "systems: Sequence[System], *, extra: int = 1)"),
        ("@metric(", '@metric("added")\n@metric('),
    ],
)
def test_an_edit_that_outdates_the_catalogue_names_the_command(tmp_path, old, new):
    shutil.copytree(PACKAGE, tmp_path / "capswitch", ignore=shutil.ignore_patterns("__pycache__"))
    module = tmp_path / "capswitch" / "metrics" / "surface.py"
    module.write_text(module.read_text().replace(old, new))
    script = "from capswitch.core.registry import METRICS; METRICS.load('surface')"
    run = subprocess.run(
        [sys.executable, "-B", "-c", script], cwd=tmp_path, capture_output=True, text=True
    )
    assert "metrics.surface differ from core/catalogue.json. Run `make generate`" in run.stderr
