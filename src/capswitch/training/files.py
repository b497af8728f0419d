"""The names of the files that the loop keeps in its folder."""

CHECKPOINT = "checkpoint.safetensors"
CURVE = "curve.json"
