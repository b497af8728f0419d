"""What a stage is handed: the `params:` of its rule, typed again, and nothing else."""

from collections.abc import Mapping
from typing import Any, Literal

from capswitch.config import schema
from capswitch.config.schema import OpenSection, Section
from capswitch.core.param_types import Value

Settings = dict[str, Value]


class Data(schema.Data):
    content: str | None = None  # the digest of a user's own
    needs_images: bool = True


class Rerank(schema.Rerank):
    decode: OpenSection  # what its beam takes of that section

    @property
    def options(self) -> dict[str, Any]:
        return self.decode.model_dump() | self.pick(["beam_size", "prefer_ended", "guidance"])


# A task has put numbers in place of `auto` before a stage reads these.
class Vocabulary(schema.Vocabulary):
    max_words: int = 16


class CrossEntropy(schema.CrossEntropy):
    max_steps: int = 20


class Reinforcement(schema.Reinforcement):
    max_steps: int = 20


class Decode(schema.Decode):
    max_steps: int = 20


class Retrain(Section):
    method: str
    settings: Settings
    loop: Settings | None = None  # in place of keys of `rl`; None for the method's own CE stage


class Compare(Section):
    rule: Literal["r_at_1", "human_curve"]
    method: str | None = None  # an objective
    sampler: str | None = None
    cells: list[list[Any]] = []  # each the ending of a name, and its settings
    switch_on: str | None = None


class JobParams(Section):
    """The defaults only make every key optional: `declared` removes them, unless they are empty."""

    model: str = "att2in"
    seed: int = 0
    base: str | None = None
    base_pictures: str | None = None  # the digest of its list of training pictures
    prompt: str | None = None
    rival_prompt: str | None = None
    chat: schema.Chat = schema.Chat()
    precision: str = "auto"
    data: Data = Data()
    vocabulary: Vocabulary = Vocabulary()
    features: schema.Features = schema.Features()
    retriever: schema.Retriever = schema.Retriever()
    matcher: schema.Retriever = schema.Retriever()
    listener: schema.Listener = schema.Listener()
    architectures: dict[str, Settings] = {}
    ce: CrossEntropy = CrossEntropy()
    rl: Reinforcement = Reinforcement()
    finetune: schema.Finetune = schema.Finetune()
    decode: Decode = Decode()
    diversity: schema.Diversity | None = None
    dial: schema.Dial = schema.Dial()
    rerank: Rerank | None = None
    distil: schema.Distil = schema.Distil()
    select: schema.Select = schema.Select()
    evaluate: schema.Evaluate = schema.Evaluate()
    curve_metrics: list[str] | None = None
    report: schema.Report = schema.Report()
    # Of the comparisons:
    nli_model: str | None = None
    reward_model: str | None = None
    grammar: schema.Grammar = schema.Grammar()
    retrain: Retrain | None = None
    compare: Compare | None = None
    method: str | None = None  # whose chosen model is exported
    comparisons: dict[str, Any] = {}  # for the report to print
    data_name: str = ""  # likewise
    # Of the summary:
    runs: list[str] = []
    pinned: list[str] = []
    remarks: list[str] = []

    @classmethod
    def declared(cls, values: Mapping[str, Any]) -> "JobParams":
        """Reading any other key is an AttributeError, as a change to it would rerun nothing."""
        params = cls.model_validate(values)
        _remove_defaults(params)
        return params


def _remove_defaults(section: Section) -> None:
    for key, value in list(vars(section).items()):
        if key not in section.model_fields_set and value not in (None, []):
            del vars(section)[key]
        elif isinstance(value, Section):
            _remove_defaults(value)
