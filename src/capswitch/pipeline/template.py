"""The workflow, the presets, and the files that `capswitch init` generates from them."""

from pathlib import Path

# In the wheel, or else at the root of the checkout.
_PACKAGED = Path(__file__).parents[1] / "template"
TEMPLATE = _PACKAGED if _PACKAGED.is_dir() else Path(__file__).parents[3]
DVC_YAML = Path("dvc.yaml")

_SNAKEFILE = '''"""The rules come from the installed capswitch. Add your own below."""

from capswitch.pipeline.template import TEMPLATE


include: TEMPLATE / "Snakefile"


rule default:
    default_target: True
    input:
        rules.all.input,
'''
_IGNORED = "/results/\n/logs/\n/*mlflow.db*\n/mlruns/\n/dvc_plots/\n/.capswitch/\n/.snakemake/\n"


def generated_files() -> dict[Path, str]:
    """Return the text of each file that is the same in every new study, by its path there."""
    files = {Path("Snakefile"): _SNAKEFILE, Path(".gitignore"): _IGNORED}
    for pattern in (str(DVC_YAML), "profiles/*/*.yaml", "workflow/plots/*.json"):
        for path in sorted(TEMPLATE.glob(pattern)):
            files[path.relative_to(TEMPLATE)] = path.read_text()
    return files


def former_texts(path: Path) -> list[str]:
    """Return what earlier releases generated at this path, where it differs from today's.

    The copies end in .txt, as DVC takes any file named dvc.yaml for a pipeline.
    """
    copies = (TEMPLATE / "workflow" / "former").glob(f"*/{path}.txt")
    return [copy.read_text() for copy in sorted(copies, reverse=True)]
