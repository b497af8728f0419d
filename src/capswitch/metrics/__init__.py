"""Captions in, numbers out."""

# Functions (Evaluation) -> scorer, where a scorer maps one system's captions to its columns.
METRICS = {
    "surface": "capswitch.metrics.surface:surface_scorer",
    "coco": "capswitch.metrics.coco:coco_scorer",
    "retrieval": "capswitch.metrics.retrieval:retrieval_scorer",
}
