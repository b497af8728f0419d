"""Every key of params.yaml, with its type, default and meaning.

`make generate` writes docs/parameters.md from this file. history.py has the former defaults, and
component_keys.py adds the keys that components declare.
"""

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
TwoOrMore = Annotated[int, Field(ge=2)]
Decay = Annotated[float, Field(gt=0, le=1)]
Schedule = Literal["constant", "step", "noam", "plateau"]

AS_ABOVE = "See the key above."  # the manual gives such keys one row


def key(default: Item, meaning: str) -> Item:
    """Return a field with this default. `meaning` is its text in the manual, in Markdown."""
    return Field(default, description=meaning)


def _one_of(known: Callable[[], Collection[str]]) -> AfterValidator:
    """Return a check that a name is among `known()`, to which plug-ins add names later on."""

    def check(name: str) -> str:
        if name not in known():
            raise ValueError(f"'{name}' is not known. {suggest(name, known())}")
        return name

    return AfterValidator(check)


Architecture = Annotated[str, _one_of(lambda: ARCHITECTURES)]
CeOrObjective = Annotated[str, _one_of(lambda: ["ce", *OBJECTIVES])]
ClassifierLoss = Annotated[str, _one_of(lambda: CLASSIFIER_LOSSES)]
Comparison = Annotated[str, _one_of(comparisons)]
Decoder = Annotated[str, _one_of(lambda: DECODERS)]
Metric = Annotated[str, _one_of(lambda: METRICS)]
Score = Annotated[str, _one_of(score_labels)]


class Section(BaseModel):
    """A part of params.yaml. It refuses unknown keys, and converts no value to another type."""

    model_config = ConfigDict(
        extra="forbid", strict=True, frozen=True, allow_inf_nan=False, defer_build=True
    )

    def pick(self, keys: Iterable[str]) -> dict[str, Any]:
        """Return the values of these keys, by name."""
        return {name: getattr(self, name) for name in keys}


class OpenSection(Section):
    """A section to which components add keys. `component_keys` checks those for a study."""

    model_config = ConfigDict(extra="allow")


class ByModel(Section):
    """A section whose keys can differ by model."""

    per_model: dict[Architecture, dict[str, Any]] = key(
        {},
        "Keys that differ for one model, such as `transformer: {lr: 0.001}`. They win over the "
        "stage's own.",
    )

    def for_model(self, model: str) -> Self:
        """Return this section with the model's `per_model` keys applied."""
        values = self.model_dump()
        for name, value in self.per_model.get(model, {}).items():
            if isinstance(value, dict) and isinstance(values.get(name), list):  # a method's grids
                values[name] = [grid | value for grid in values[name] if isinstance(grid, dict)]
            else:
                values[name] = value
        return self.model_validate(values)


class Scenes(Section):
    train: TwoOrMore = key(3000, "How many pictures to generate, and the seed.")
    val: TwoOrMore = key(500, AS_ABOVE)
    test: TwoOrMore = key(500, AS_ABOVE)
    seed: Natural = key(0, AS_ABOVE)


def _known_encoding(name: str) -> str:
    try:
        b"a".decode(name, errors="ignore")
    except LookupError:
        raise ValueError(f"'{name}' is no encoding. Give one such as cp1251 or gb18030.") from None
    return name


class Columns(Section):
    image: Name | Count | None = key(
        None,
        "A table's columns, by header or by number from 1. A nested one has dots, as in "
        "`sentences.raw`. `split: none` says that no column is a split.",
    )
    caption: Name | Count | None = key(None, AS_ABOVE)
    split: Name | Count | None = key(None, AS_ABOVE)


class Splitting(Section):
    val: Fraction = key(
        0.1, "For data with no split: the shares of validation and test, and the seed."
    )
    test: Fraction = key(0.1, AS_ABOVE)
    seed: Natural = key(0, AS_ABOVE)


class Subset(Section):
    train: TwoOrMore | None = key(
        None, "A seeded draw of at most so many images from each split. Null is all."
    )
    val: TwoOrMore | None = key(None, AS_ABOVE)
    test: TwoOrMore | None = key(None, AS_ABOVE)
    seed: Natural = key(0, AS_ABOVE)


class Data(Section):
    name: Literal["scenes", "flickr8k", "coco"] = key(
        "scenes",
        "`scenes`, `flickr8k` or `coco`: what to generate or download if there is no path.",
    )
    path: str | None = key(
        None, "[Your own](own-data.md) folder, or its file of captions. Relative to the study."
    )
    images: str | None = key(
        None, "Where the images are, if not beside or below `data.path`. Subfolders are searched."
    )
    skip_faulty: bool = key(False, "Leave out faulty images and rows, with a warning.")
    known_faulty: AnyNumberOf[Name | Natural] = key(
        [],
        "Pictures to leave out if they are broken, by name or number. The `coco` preset lists "
        "167126.",
    )
    training_pictures: bool = key(
        True,
        "With false, only the pictures of validation and test are downloaded and read. It needs "
        "`features.path`, and data that states its split.",
    )
    split: Splitting = Splitting()
    subset: Subset = Subset()
    columns: Columns = Columns()
    encoding: Annotated[str, AfterValidator(_known_encoding)] | None = key(
        None,
        'Such as `cp1251`, `";"` and a sheet\'s title. With null, each is '
        "[detected](own-data.md#formats).",
    )
    separator: Annotated[str, Field(pattern=r'^[^"\r\n]$')] | None = key(None, AS_ABOVE)
    sheet: Name | None = key(None, AS_ABOVE)
    scenes: Scenes = Scenes()


class Vocabulary(Section):
    min_count: Count = key(5, "Rarer words become `UNK`. If there are none, there is no `UNK`.")
    rule: Literal["train", "toolkit"] = key(
        "train",
        "`train` keeps words seen `min_count` times or more in training. `toolkit` keeps those "
        "seen more often than that over all splits, as Honda et al.'s code does.",
    )
    tokenizer: Literal["words", "characters"] = key(
        "words", "`words`, or `characters` for scripts without spaces."
    )
    max_words: CountOrAuto = key(
        16,
        "Training captions are cut to this. `auto` [follows the data](own-data.md#long-captions).",
    )


class FeatureFiles(Section):
    path: Name
    boxes: Name | None = None
    tags: Name | None = None


class Features(Section):
    backbone: Name = key(
        "pixels",
        "`pixels`, or the name or folder of a Hugging Face vision model or "
        "[a detector](vinvl.md#regions-and-tags). Its own code is never run.",
    )
    image_size: Count | None = key(
        None,
        "Pictures are resized to this square, without a crop. Null is the backbone's own size.",
    )
    grid: Count = key(
        3,
        "Regions along each side. A pretrained backbone adds one for the whole picture. A "
        "detector gives as many regions.",
    )
    batch_size: Count = key(16, "Pictures in each pass of the backbone.")
    path: Name | None = key(
        None, "[Features that you have](own-data.md#your-features), in place of a backbone."
    )
    boxes: Name | None = key(None, AS_ABOVE)
    tags: Name | None = key(None, AS_ABOVE)
    per_model: dict[Architecture, FeatureFiles] = key(
        {},
        "Those three keys for a model in `base` that reads "
        "[other features](own-checkpoint.md#several-models), such as `vinvl: {path: feature.tsv}`.",
    )


class Loop(Section):
    """The keys of the training loop, which every section that trains a model has."""

    epochs: Natural = key(30, "Passes over the training images.")
    batch_size: Count = key(10, "Images in a batch.")
    captions_per_image: Count = key(
        5, "The references drawn for each image. Rewards use all of them."
    )
    lr: Positive = key(5e-4, "The highest learning rate of the schedule.")
    schedule: Schedule = key("step", "`constant`, `step`, `noam` or `plateau`.")
    decay: Decay = key(
        0.8,
        "`step` multiplies the rate by `decay` every `decay_every` epochs, counted from epoch "
        "`decay_after`.",
    )
    decay_every: Count = key(3, AS_ABOVE)
    decay_after: Natural = key(0, AS_ABOVE)
    warmup_steps: Count = key(
        20_000, "`noam` rises to `lr` over these, then falls with the root of the step."
    )
    patience: Natural = key(
        3, "`plateau` multiplies by `decay` after more validations than this without a gain."
    )
    clip: Positive = key(0.1, "The bound on each value of the gradient.")
    adam_beta2: Fraction = key(0.999, "Adam's β₂ and ε.")
    adam_eps: Positive = key(1e-8, AS_ABOVE)
    validate_every: Count | None = key(None, "In steps. Null is once an epoch.")
    log_every: Count = key(50, AS_ABOVE)


class Retriever(Loop):
    batch_size: Count = 128
    seed: Natural = key(
        0, "The retriever's seed, width and dropout, and the temperature of its loss."
    )
    hidden_size: Count = key(256, AS_ABOVE)
    dropout: Fraction = key(0.1, AS_ABOVE)
    temperature: Positive = key(0.07, AS_ABOVE)
    text_encoder: Name | None = key(
        None,
        "The name or folder of [a pretrained text encoder](reranking.md#text-encoders). With "
        "null, it learns to read from nothing.",
    )


class Training(ByModel, Loop):
    """What `ce` and `rl` share."""

    max_steps: CountOrAuto = key(
        "auto",
        "The longest caption in validation and in RL's samples. `auto` follows "
        "`vocabulary.max_words`, and is 20 for 16.",
    )


class CrossEntropy(Training):
    frequency_bias: bool = key(
        False,
        "Start the classifier's bias at the words' log-frequencies. Our addition: short schedules "
        "on a real vocabulary learn much faster.",
    )
    label_smoothing: Fraction = key(
        0.0, "The share of each target that is spread over the vocabulary."
    )
    sampling_increase: Share = key(
        0.05,
        "Scheduled sampling: the share of input words that the model draws itself rises by "
        "`sampling_increase` every `sampling_every` epochs, up to `sampling_max`.",
    )
    sampling_every: Count = key(5, AS_ABOVE)
    sampling_max: Share = key(0.25, AS_ABOVE)


class Reinforcement(Training):
    epochs: Natural = 20
    lr: Positive = 5e-5
    schedule: Schedule = "constant"
    baseline: Literal["greedy", "leave_one_out"] = key(
        "greedy",
        "What a sample's reward is set against: the `greedy` caption's, or with `leave_one_out` "
        "the other samples'.",
    )
    samples: Count = key(5, "The captions sampled for each image.")


class Finetune(OpenSection):
    methods: OneOrMore[ClassifierLoss] = key(
        ["sft", "wft"],
        "`wft` gives the rows `wft` and `wft_bp`. Also "
        "[`tau_norm`, `focal` and `anti_focal`](comparisons.md#methods), with keys of their own.",
    )
    lr: OneOrMore[Positive] = key(
        [1e-3, 1e-4, 1e-5, 1e-6],
        "The learning rates to try. Small data sets have short epochs, and need the high end or "
        "more.",
    )
    beta_prime: OneOrMore[Weight] = key(
        [0.1, 1.0], "The values of β′ to try: the frozen classifier's weight in wFT."
    )
    procedure: Literal["shared", "noisy"] = key(
        "shared", "`shared` or `noisy`; see [Method](method.md#the-grid)."
    )
    epochs: Count = key(1, "As in [Training](#training).")
    batch_size: Count = key(10, AS_ABOVE)
    captions_per_image: Count = key(5, AS_ABOVE)
    clip: Positive = key(0.1, AS_ABOVE)


class Decode(OpenSection):
    decoder: Decoder = key("beam", "`beam`, `greedy`, `sample`, or a plug-in's decoder.")
    max_steps: CountOrAuto = key(
        "auto", "The longest caption. `auto` follows `vocabulary.max_words`."
    )
    batch_size: Count = key(50, "The images decoded at once.")

    @property
    def options(self) -> dict[str, Any]:
        """Return the keyword arguments of the chosen decoder."""
        return self.pick(["max_steps", *DECODERS[self.decoder].keys])


class FinetuneByModel(ByModel, Finetune):
    """The section as params.yaml has it. A job gets one model's `Finetune`."""


class DecodeByModel(ByModel, Decode):
    """The section as params.yaml has it. A job gets one model's `Decode`."""


class Dial(Section):
    detail: AnyNumberOf[Share] = key([], "The settings, from 0 to 1, at which to draw the curve.")
    no_stutter: bool | None = key(
        True,
        "Keep the dial's mixes, `reranked` and `distilled` from "
        "[stuttering](reranking.md#no-stutter). With null, only exports do, and the study's "
        "results are those of false.",
    )


class Rerank(Section):
    enabled: bool = key(False, "Whether to train the listener, and run `reranked`.")
    beam_size: Count = key(60, "The beam's width, which is also the number of candidates.")
    detail: OneOrMore[Share] = key(
        [0.5, 0.75],
        "Every combination is a cell. Each detail costs a search, and the weights cost only their "
        "scoring.",
    )
    length_weight: OneOrMore[float] = key([0.5], AS_ABOVE)
    listener_weight: OneOrMore[Weight] = key([1.0, 2.0, 3.0], AS_ABOVE)
    prefer_ended: bool = key(
        True,
        "Rank last the candidates that `decode.max_steps` cut off. Most repeat a phrase, and "
        "would win by their length.",
    )
    guidance: Weight = key(
        0.0, "How strongly the listener [steers the beam](reranking.md#guidance)."
    )


class Listener(Retriever):
    seed: Natural = 1
    epochs: Natural = 12
    batch_size: Count = 256
    captions_per_image: Count = 3
    lr: Positive = 0.003
    decay_every: Count = 2
    dropout: Fraction = 0.3
    rivals: Count = key(
        10_000,
        "The most training images that it keeps as [rivals](reranking.md#the-method-reranked).",
    )


class Distil(Loop):
    enabled: bool = key(
        False,
        "Whether to run [`distilled`](reranking.md#the-method-distilled). It needs "
        "`rerank.enabled`.",
    )
    epochs: Natural = 6
    batch_size: Count = 32
    captions_per_image: Count = 2
    lr: Positive = 2e-3
    decay: Decay = 0.65
    decay_every: Count = 1
    share: OneOrMore[Share] = key(
        [0.5, 0.7, 0.8, 0.9, 1.0],
        "How far to go from the RL model's weights to the trained ones. Each is tried on "
        "validation.",
    )
    length_weight: float | None = key(
        3.0, "For picking the candidates that it learns. Null takes the chosen cell's."
    )
    guidance: Weight = key(0.3, "How much of the listener's view of each word it learns too.")


class Contrastive(Section):
    enabled: bool = key(
        False,
        "Whether to add the rows [`contrastive`](evaluation.md#the-rows-contrastive), on the RL "
        "model and on the switch.",
    )
    detail: OneOrMore[Share] = key(
        [0.25, 0.5, 0.75, 1.0], "The strengths of the contrast to try on validation, from 0 to 1."
    )


class Select(Section):
    min_cider_share: Weight = key(
        0.5, "The share of the RL model's validation CIDEr that a chosen cell must keep."
    )
    reranked_cider_loss: Share = key(
        0.0,
        "The share of the RL model's validation CIDEr that `reranked` and `distilled` may lose, "
        "such as 0.05.",
    )
    max_chair_rise: float | None = key(
        None,
        "The points of validation `chair_i` that a cell may have above its base: for the papers' "
        "methods, and for ours. Null is no bound.",
    )
    reranked_chair_rise: float | None = key(None, AS_ABOVE)


class Evaluate(OpenSection):
    metrics: Annotated[list[Metric], AsList] = key(
        ["bleu_4", "rouge_l", "oor", "coverage"],
        "[The metrics](evaluation.md#metrics) to compute besides `surface`, `cider` and "
        "`retrieval`.",
    )
    judge_model: Name = key(DEFAULT_SETTINGS["judge_model"], "For the metric `judge`.")
    clip_model: Name = key(
        DEFAULT_SETTINGS["clip_model"],
        "For the CLIP scores: the model, and the text put before each caption.",
    )
    clip_prefix: str = key(DEFAULT_SETTINGS["clip_prefix"], AS_ABOVE)
    bert_model: Name = key(DEFAULT_SETTINGS["bert_model"], "For `berts_plus`.")
    retriever: Name | None = key(
        None,
        "[The model for R@K](own-data.md#your-retriever): a VSE++ checkpoint and its vocabulary, "
        "or a Python file alone. With null, the study trains one.",
    )
    retriever_vocabulary: Name | None = key(None, AS_ABOVE)
    corenlp: Name | None = key(None, "The folder of CoreNLP 3.6.0's jars, for SPICE.")
    objects: Name | None = key(
        None,
        "For [CHAIR](evaluation.md#invented-objects): COCO's instances, the names of objects, and "
        "a detector.",
    )
    synonyms: Name | None = key(None, AS_ABOVE)
    detector_model: Name | None = key(None, AS_ABOVE)

    @property
    def requested(self) -> list[str]:
        """`metrics`, and with `judge` also `bags`, which needs only the judge's embeddings."""
        return [*self.metrics, "bags"] if "judge" in self.metrics else self.metrics


class Table(Section):
    columns: AnyNumberOf[Score] = key(
        [],
        "[The table for your paper](evaluation.md#a-table-and-a-figure-for-your-paper). Empty "
        "ones give the main table's.",
    )
    rows: AnyNumberOf[Name] = key([], AS_ABOVE)
    labels: dict[str, str] = key({}, AS_ABOVE)


class Report(Section):
    enabled: bool = key(True, "Whether to write the HTML report.")
    sampled_images: Natural | None = key(
        1000, "Training images for the word-frequency figure. Null is all, and 0 leaves it out."
    )
    table: Table = Table()
    examples: AnyNumberOf[Name | Natural] = key(
        [], "The test images for the figure of examples, by file name. Empty is four at random."
    )


class Tracking(Section):
    enabled: bool = key(True, "Whether runs go to MLflow, and under which name.")
    experiment: Annotated[str, Field(min_length=1, max_length=200)] = key("capswitch", AS_ABOVE)


class Grammar(Loop):
    epochs: Natural = 5
    batch_size: Count = 128
    captions_per_image: Literal[1] = 1
    lr: Positive = 1e-5


class Comparisons(ByModel, OpenSection):
    methods: AnyNumberOf[Comparison] = key(
        [], "[The methods, and the keys of each](comparisons.md#methods)."
    )
    models: OneOrMore[Architecture] | None = key(
        None, "Which of `models` get them. Null is the first."
    )
    switch_on: AnyNumberOf[CeOrObjective] = key(
        [],
        "Where the switch goes besides RL: `ce`, or any of `methods` that trains the whole "
        "captioner.",
    )
    nli_model: Name = key(
        "facebook/bart-large-mnli",
        "A Hugging Face model, or our "
        "[stand-in](comparisons.md#models-that-methods-rest-on), `word_overlap`.",
    )
    reward_model: Name = key(
        DEFAULT_SETTINGS["clip_model"], "A Hugging Face model, or our stand-in, `listener`."
    )
    grammar: Grammar = key(Grammar(), "Tunes the reward model. These values are ours.")


class Diversity(Section):
    enabled: bool = key(
        False,
        "[Set metrics](diversity.md#set-metrics) for every row. A method for diversity turns them "
        "on too, and so do most presets.",
    )
    captions: TwoOrMore = key(5, "Captions in each set.")
    curve_metrics: OneOrMore[Literal["cider", "bleu_4", "meteor", "spice"]] = key(
        ["cider", "bleu_4"],
        "The accuracy metrics for sets on validation. `meteor` and `spice` may be added; "
        "otherwise their diagrams show only the test rows.",
    )


DEFAULT_PROMPT = "Describe this image in one short sentence."


class Chat(Section):
    image_size: Count | None = key(
        None,
        "[A smaller picture](chat-models.md#picture-size), in pixels. Null is the model's own "
        "size, or a megapixel if it would take more.",
    )
    rival_prompt: Name | None = key(
        None, "Adds the row `prompted`: the model as it came, with this prompt."
    )
    head_rl: bool = key(False, "Train the last layer by RL before the switch.")


class Params(Section):
    """All of params.yaml."""

    version: Literal[1, 2, 3] = key(
        3,
        "Which defaults apply to keys that the file leaves out. A file with a lower number, or "
        "without the key, keeps [the earlier ones](../src/capswitch/config/history.py).",
    )
    seed: OneOrMore[Natural] = key(
        [0], "One value or a list. Each model is trained once for each seed."
    )
    models: OneOrMore[Architecture] = key(
        ["att2in"], "Any of [the architectures](#architectures), or a plug-in's."
    )
    base: Name | Annotated[list[Name], Field(min_length=1)] | None = key(
        None,
        "A finished model's folder, a list of such, or a Hugging Face captioner, "
        "[in place of](own-checkpoint.md#run-only-the-switch) `models`, `ce` and `rl`.",
    )
    prompt: str = key(DEFAULT_PROMPT, "What the chat model is asked.")
    plugins: AnyNumberOf[Name] = key(
        [],
        "Your Python files, with [metrics, losses or models of your own](plugins.md). Their "
        "arguments become further keys.",
    )
    pin: Annotated[list[str], AsList] = key(
        [],
        "Finished work to [keep](reruns.md#pinning) when an upgrade or an edited plug-in would "
        "make it again.",
    )
    device: Literal["auto", "cuda", "mps", "cpu"] = key(
        "auto", "[Where and how](clusters.md#one-machine) each job computes."
    )
    precision: Literal["auto", "float32"] = key("auto", AS_ABOVE)
    threads: CountOrAuto = key("auto", AS_ABOVE)
    processes: Count = key(
        1, "How many [GPUs share](clusters.md#several-gpus-for-one-job) `features`, `ce` and `rl`."
    )
    save_every_seconds: Weight = key(300, "How often long jobs save a checkpoint.")
    classifier_gigabytes: Positive = key(
        4, "The memory for classifiers that are trained or decoded together. It changes no result."
    )
    chat: Chat = Chat()
    data: Data = Data()
    vocabulary: Vocabulary = Vocabulary()
    features: Features = Features()
    retriever: Retriever = key(
        Retriever(),
        "The model that measures R@K. Its batch is its pool of negatives, so use 50 images or "
        "more. TIGEr's matcher is trained with the same keys.",
    )
    architectures: OpenSection = OpenSection()
    ce: CrossEntropy = CrossEntropy()
    rl: Reinforcement = key(Reinforcement(), "Self-critical training, from the weights of `ce`.")
    finetune: FinetuneByModel = FinetuneByModel()
    decode: DecodeByModel = DecodeByModel()
    dial: Dial = Dial()
    rerank: Rerank = Rerank()
    listener: Listener = key(Listener(), "The model that chooses among the candidates.")
    distil: Distil = key(
        Distil(),
        "The training of `distilled`. `captions_per_image` is how many of the best candidates it "
        "learns.",
    )
    contrastive: Contrastive = Contrastive()
    comparisons: Comparisons = Comparisons()
    diversity: Diversity = Diversity()
    select: Select = Select()
    evaluate: Evaluate = Evaluate()
    report: Report = Report()
    tracking: Tracking = Tracking()

    @property
    def bases(self) -> list[str]:
        """Return the names in `base`, whether it has none, one or a list."""
        return [self.base] if isinstance(self.base, str) else self.base or []

    @property
    def single_base(self) -> str | None:
        """Return the name in `base` if it has only one. A Hugging Face model is always alone."""
        return self.bases[0] if len(self.bases) == 1 else None

    @property
    def wants_sets(self) -> bool:
        """Return whether the study draws sets of captions, to measure their diversity."""
        rules = (comparisons()[method].select for method in self.comparisons.methods)
        return self.diversity.enabled or "human_curve" in rules
