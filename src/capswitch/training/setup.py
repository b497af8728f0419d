"""What a comparison's objective is built from."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Setup:
    rl: Mapping[str, Any] = field(default_factory=dict)  # the arguments of SelfCritical
    ce: Mapping[str, Any] = field(default_factory=dict)  # those of CrossEntropy
    aids: Mapping[str, Path] = field(default_factory=dict)  # a folder for each of the class's NEEDS
