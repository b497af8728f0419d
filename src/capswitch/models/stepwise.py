"""What decoding needs of the CPU tuning."""

from capswitch.core.cpu_tuning.packing import Packed, fixed_weights

__all__ = ["Packed", "fixed_weights"]
