"""Switch RL-trained image captioners from generic to discriminative captions."""

from typing import TYPE_CHECKING, Any

from capswitch.core.errors import CapswitchError
from capswitch.core.registry import load_entry

if TYPE_CHECKING:
    from capswitch.api.captioning import load
    from capswitch.api.scoring import score

__all__ = ["CapswitchError", "load", "score"]

# Imported on first use, as every job and command imports this package.
_LAZY = {"load": "capswitch.api.captioning:load", "score": "capswitch.api.scoring:score"}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module 'capswitch' has no attribute '{name}'")
    return load_entry(_LAZY[name])
