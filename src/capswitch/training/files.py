"""The names of the files that training keeps in a job's folder."""

CHECKPOINT = "checkpoint.safetensors"
CURVE = "curve.json"
AID = "aid.safetensors"  # a table that stage `aids` computes for an objective
