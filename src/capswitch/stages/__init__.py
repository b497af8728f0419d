"""One file for each rule, named as the rule is. Every such file in this folder is a stage.

`shared/stage.py` says what a stage's file declares. Planning imports them all, so they import
PyTorch, and whatever needs it, only inside their functions.
"""

from importlib import import_module
from pkgutil import iter_modules

from capswitch.stages.shared.stage import Stage

STAGES = {
    file.name: Stage(import_module(f"{__name__}.{file.name}"))
    for file in iter_modules(__path__)
    if not file.ispkg
}
VERSIONS = {name: stage.version for name, stage in STAGES.items() if stage.version is not None}
CONCLUSIONS = tuple(name for name in STAGES if name not in VERSIONS)
COSTLY_STAGES = tuple(name for name, stage in STAGES.items() if stage.is_costly)
