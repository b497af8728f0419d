"""The name of a run, as it stands in folders, tables and MLflow."""

from typing import NamedTuple, Self


class RunId(NamedTuple):
    """One model trained with one seed. As text, it is such as 'att2in-seed0'."""

    model: str
    seed: int

    @classmethod
    def parse(cls, name: str) -> Self:
        model, _, seed = name.rpartition("-seed")
        return cls(model, int(seed))

    @staticmethod
    def pattern(model_pattern: str) -> str:
        """Return a regular expression for the names of those models' runs."""
        return model_pattern + r"-seed(?:0|[1-9]\d*)"

    def __str__(self) -> str:
        return f"{self.model}-seed{self.seed}"
