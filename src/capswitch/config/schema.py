"""Every key of params.yaml, with its type, range and default. history.py has former defaults."""

from collections.abc import Callable, Collection, Iterable
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field

from capswitch.core.errors import suggest
from capswitch.core.param_types import Count, Fraction, Natural, Positive, Share, Weight
from capswitch.core.registry import (
    ARCHITECTURES,
    CLASSIFIER_LOSSES,
    DECODERS,
    METRICS,
    OBJECTIVES,
    comparisons,
)
from capswitch.metrics import DEFAULT_SETTINGS
from capswitch.report.names import score_labels

Item = TypeVar("Item")
Name = Annotated[str, Field(min_length=1)]
AsList = BeforeValidator(lambda value: value if isinstance(value, list) else [value])
Distinct = AfterValidator(lambda values: list(dict.fromkeys(values)))
OneOrMore = Annotated[list[Item], Field(min_length=1), AsList, Distinct]
AnyNumberOf = Annotated[list[Item], AsList, Distinct]
CountOrAuto = Count | Literal["auto"]


def _one_of(known: Callable[[], Collection[str]]) -> AfterValidator:
    """Plug-ins add names after this module is imported."""

    def check(name: str) -> str:
        if name not in known():
            raise ValueError(f"'{name}' is not known. {suggest(name, known())}")
        return name

    return AfterValidator(check)


Architecture = Annotated[str, _one_of(lambda: ARCHITECTURES)]


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid", strict=True, frozen=True, allow_inf_nan=False, defer_build=True
    )

    def pick(self, keys: Iterable[str]) -> dict[str, Any]:
        return {key: getattr(self, key) for key in keys}


class OpenSection(Section):
    """Components add their own keys to it. `component_keys` checks those for a study."""

    model_config = ConfigDict(extra="allow")


class Scenes(Section):
    train: Annotated[int, Field(ge=2)] = 3000
    val: Annotated[int, Field(ge=2)] = 500
    test: Annotated[int, Field(ge=2)] = 500
    seed: Natural = 0


def _known_encoding(name: str) -> str:
    try:
        b"a".decode(name, errors="ignore")
    except LookupError:
        raise ValueError(f"'{name}' is no encoding. Give one such as cp1251 or gb18030.") from None
    return name


class Columns(Section):
    image: Name | Count | None = None
    caption: Name | Count | None = None
    split: Name | Count | None = None


class Splitting(Section):
    val: Fraction = 0.1
    test: Fraction = 0.1
    seed: Natural = 0


class Subset(Section):
    train: Annotated[int, Field(ge=2)] | None = None
    val: Annotated[int, Field(ge=2)] | None = None
    test: Annotated[int, Field(ge=2)] | None = None
    seed: Natural = 0


class Data(Section):
    name: Literal["scenes", "flickr8k", "coco"] = "scenes"
    path: str | None = None
    images: str | None = None
    skip_faulty: bool = False
    known_faulty: AnyNumberOf[Name | Natural] = []
    split: Splitting = Splitting()
    subset: Subset = Subset()
    columns: Columns = Columns()
    encoding: Annotated[str, AfterValidator(_known_encoding)] | None = None
    separator: Annotated[str, Field(pattern=r'^[^"\r\n]$')] | None = None
    sheet: Name | None = None
    scenes: Scenes = Scenes()


class Vocabulary(Section):
    min_count: Count = 5
    rule: Literal["train", "toolkit"] = "train"
    tokenizer: Literal["words", "characters"] = "words"
    max_words: CountOrAuto = 16


class Features(Section):
    backbone: Name = "pixels"
    image_size: Count | None = None
    grid: Count = 3
    batch_size: Count = 16
    path: Name | None = None
    boxes: Name | None = None
    tags: Name | None = None


class Loop(Section):
    epochs: Natural = 30
    batch_size: Count = 10
    captions_per_image: Count = 5
    lr: Positive = 5e-4
    schedule: Literal["constant", "step", "noam", "plateau"] = "step"
    decay: Annotated[float, Field(gt=0, le=1)] = 0.8
    decay_every: Count = 3
    decay_after: Natural = 0
    warmup_steps: Count = 20_000
    patience: Natural = 3
    clip: Positive = 0.1
    adam_beta2: Fraction = 0.999
    adam_eps: Positive = 1e-8
    validate_every: Count | None = None
    log_every: Count = 50


class Retriever(Loop):
    batch_size: Count = 128
    seed: Natural = 0
    hidden_size: Count = 256
    dropout: Fraction = 0.1
    temperature: Positive = 0.07
    text_encoder: Name | None = None


class Training(Loop):
    max_steps: CountOrAuto = "auto"
    per_model: dict[Architecture, dict[str, Any]] = Field(default_factory=dict)

    def for_model(self, model: str) -> Self:
        return self.model_validate(self.model_dump() | self.per_model.get(model, {}))


class CrossEntropy(Training):
    frequency_bias: bool = False
    label_smoothing: Fraction = 0.0
    sampling_increase: Share = 0.05
    sampling_every: Count = 5
    sampling_max: Share = 0.25


class Reinforcement(Training):
    epochs: Natural = 20
    lr: Positive = 5e-5
    schedule: Literal["constant", "step", "noam", "plateau"] = "constant"
    baseline: Literal["greedy", "leave_one_out"] = "greedy"
    samples: Count = 5


class Finetune(OpenSection):
    methods: OneOrMore[Annotated[str, _one_of(lambda: CLASSIFIER_LOSSES)]] = ["sft", "wft"]
    lr: OneOrMore[Positive] = [1e-3, 1e-4, 1e-5, 1e-6]
    beta_prime: OneOrMore[Weight] = [0.1, 1.0]
    procedure: Literal["shared", "noisy"] = "shared"
    epochs: Count = 1
    batch_size: Count = 10
    captions_per_image: Count = 5
    clip: Positive = 0.1


class Decode(OpenSection):
    decoder: Annotated[str, _one_of(lambda: DECODERS)] = "beam"
    max_steps: CountOrAuto = "auto"
    batch_size: Count = 50

    @property
    def options(self) -> dict[str, Any]:
        """The decoder's arguments."""
        return self.pick(["max_steps", *DECODERS[self.decoder].keys])


class Dial(Section):
    detail: Annotated[list[Share], AsList, Distinct] = []


class Rerank(Section):
    enabled: bool = False
    beam_size: Count = 60
    detail: OneOrMore[Share] = [0.5, 0.75]
    length_weight: OneOrMore[float] = [0.5]
    listener_weight: OneOrMore[Weight] = [1.0, 2.0, 3.0]
    prefer_ended: bool = True
    guidance: Weight = 0.0


class Listener(Retriever):
    seed: Natural = 1
    epochs: Natural = 12
    batch_size: Count = 256
    captions_per_image: Count = 3
    lr: Positive = 0.003
    decay_every: Count = 2
    dropout: Fraction = 0.3
    rivals: Count = 10_000


class Distil(Loop):
    enabled: bool = False
    epochs: Natural = 6
    batch_size: Count = 32
    captions_per_image: Count = 2
    lr: Positive = 2e-3
    decay: Annotated[float, Field(gt=0, le=1)] = 0.65
    decay_every: Count = 1
    share: OneOrMore[Share] = [0.5, 0.7, 0.8, 0.9, 1.0]
    length_weight: float | None = 3.0
    guidance: Weight = 0.3


class Select(Section):
    min_cider_share: Weight = 0.5
    reranked_cider_loss: Share = 0.0
    max_chair_rise: float | None = None
    reranked_chair_rise: float | None = None


class Evaluate(OpenSection):
    metrics: Annotated[list[Annotated[str, _one_of(lambda: METRICS)]], AsList] = [
        *("bleu_4", "rouge_l", "oor", "coverage")
    ]
    judge_model: Name = DEFAULT_SETTINGS["judge_model"]
    clip_model: Name = DEFAULT_SETTINGS["clip_model"]
    clip_prefix: str = DEFAULT_SETTINGS["clip_prefix"]
    bert_model: Name = DEFAULT_SETTINGS["bert_model"]
    retriever: Name | None = None
    corenlp: Name | None = None
    objects: Name | None = None
    synonyms: Name | None = None
    detector_model: Name | None = None


class Table(Section):
    columns: AnyNumberOf[Annotated[str, _one_of(score_labels)]] = []
    rows: AnyNumberOf[Name] = []
    labels: dict[str, str] = {}


class Report(Section):
    enabled: bool = True
    sampled_images: Count | None = 1000
    table: Table = Table()
    examples: AnyNumberOf[Name | Natural] = []


class Tracking(Section):
    enabled: bool = True
    experiment: Annotated[str, Field(min_length=1, max_length=200)] = "capswitch"


class Grammar(Loop):
    epochs: Natural = 5
    batch_size: Count = 128
    captions_per_image: Literal[1] = 1
    lr: Positive = 1e-5


class Comparisons(OpenSection):
    methods: AnyNumberOf[Annotated[str, _one_of(comparisons)]] = []
    models: OneOrMore[Architecture] | None = None
    switch_on: AnyNumberOf[Annotated[str, _one_of(lambda: ["ce", *OBJECTIVES])]] = []
    nli_model: Name = "facebook/bart-large-mnli"
    reward_model: Name = DEFAULT_SETTINGS["clip_model"]
    grammar: Grammar = Grammar()


class Diversity(Section):
    enabled: bool = False
    captions: Annotated[int, Field(ge=2)] = 5
    curve_metrics: OneOrMore[Literal["cider", "bleu_4", "meteor", "spice"]] = ["cider", "bleu_4"]


class Chat(Section):
    image_size: Count | None = None
    rival_prompt: Name | None = None
    head_rl: bool = False


class Params(Section):
    version: Literal[1, 2] = 2
    seed: OneOrMore[Natural] = [0]
    models: OneOrMore[Architecture] = ["att2in"]
    base: Name | None = None
    prompt: str = "Describe this image in one short sentence."
    plugins: AnyNumberOf[Name] = []
    pin: Annotated[list[str], AsList] = []
    device: Literal["auto", "cuda", "mps", "cpu"] = "auto"
    precision: Literal["auto", "float32"] = "auto"
    threads: CountOrAuto = "auto"
    processes: Count = 1
    save_every_seconds: Weight = 300
    classifier_gigabytes: Positive = 4
    chat: Chat = Chat()
    data: Data = Data()
    vocabulary: Vocabulary = Vocabulary()
    features: Features = Features()
    retriever: Retriever = Retriever()
    architectures: OpenSection = OpenSection()
    ce: CrossEntropy = CrossEntropy()
    rl: Reinforcement = Reinforcement()
    finetune: Finetune = Finetune()
    decode: Decode = Decode()
    dial: Dial = Dial()
    rerank: Rerank = Rerank()
    listener: Listener = Listener()
    distil: Distil = Distil()
    comparisons: Comparisons = Comparisons()
    diversity: Diversity = Diversity()
    select: Select = Select()
    evaluate: Evaluate = Evaluate()
    report: Report = Report()
    tracking: Tracking = Tracking()

    @property
    def wants_sets(self) -> bool:
        rules = (comparisons()[method].select for method in self.comparisons.methods)
        return self.diversity.enabled or "human_curve" in rules
