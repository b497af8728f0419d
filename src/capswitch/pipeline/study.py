"""The study, as the launcher hands it to the rules."""

from capswitch.stages.shared.study import Study

__all__ = ["Study"]
