"""The sections that several stages have in their `Params`.

Each has only those keys of its namesake in schema.py that a job reads. Ranges and defaults are the
schema's business, so these give types alone.
"""

from typing import TYPE_CHECKING, Any, TypeVar

from pydantic import ConfigDict, Field

from capswitch.config import schema
from capswitch.config.schema import OpenSection, Section
from capswitch.core.param_types import Value

Part = TypeVar("Part", bound=Section)
Settings = dict[str, Value]  # a component's keys

# A limit on the length of captions. A plan may hold 'auto', but `run` is always given the number.
if TYPE_CHECKING:
    Limit = int
else:
    Limit = schema.CountOrAuto


def part_of(section: Section, kind: type[Part], **changes: Any) -> Part:
    """Return the keys of `section` that `kind` declares, with any changes."""
    return kind.model_validate(section.model_dump(include=set(kind.model_fields)) | changes)


def absent_if_none() -> Any:
    """Return the default of a key that a job's record leaves out unless it has a value."""
    return Field(default=None, exclude_if=lambda value: value is None)


def absent_if_true() -> Any:
    """Return the default of a key that a job's record leaves out unless it is false."""
    return Field(default=True, exclude_if=lambda value: value)


def absent_if_false() -> Any:
    """Return the default of a key that a job's record leaves out unless it is true."""
    return Field(default=False, exclude_if=lambda value: not value)


class Data(Section):
    """How the captions are read and split, wherever they are."""

    model_config = ConfigDict(extra="ignore")  # so that it can be made from a whole `data`

    skip_faulty: bool
    known_faulty: list[str | int]
    split: schema.Splitting
    subset: schema.Subset
    columns: schema.Columns
    encoding: str | None
    separator: str | None
    sheet: str | None
    needs_images: bool
    training_pictures: bool = absent_if_true()


class ImportedFeatures(Section):
    """The digests of the user's files."""

    path: str
    boxes: str | None
    tags: str | None = absent_if_none()


class WordLimit(Section):
    max_words: Limit


class CrossEntropy(schema.Loop):
    max_steps: Limit
    frequency_bias: bool
    label_smoothing: float
    sampling_increase: float
    sampling_every: int
    sampling_max: float


class Reinforcement(schema.Loop):
    max_steps: Limit
    baseline: str
    samples: int


class Retrain(Section):
    """One setting of an objective."""

    method: str
    settings: Settings
    loop: Settings | None = absent_if_none()  # in place of keys of `rl`; None for a CE stage


class Decode(schema.Decode):
    max_steps: Limit


class SetSize(Section):
    captions: int


class Rerank(Section):
    beam_size: int
    detail: list[float]
    length_weight: list[float]
    listener_weight: list[float]
    prefer_ended: bool
    guidance: float
    no_stutter: bool = absent_if_false()  # from the section `dial`
    decode: OpenSection  # the keys that its beam takes from that section

    @property
    def options(self) -> dict[str, Any]:
        """The keyword arguments of `rerank.propose`."""
        return self.decode.model_dump() | self.pick(["beam_size", "prefer_ended", "guidance"])


class Contrastive(Section):
    detail: list[float]


class SwitchBounds(Section):
    min_cider_share: float
    max_chair_rise: float | None


class Evaluate(OpenSection):
    metrics: list[str]

    @property
    def settings(self) -> dict[str, Any]:
        """The keys that those metrics read, and the files of a retriever that the user gives."""
        return self.pick(sorted(self.model_fields_set - {"metrics"}))
