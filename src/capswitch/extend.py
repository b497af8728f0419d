"""Declare your own metrics, architectures, objectives, classifier losses, decoders and samplers.

List your file under `plugins` in params.yaml. The keyword-only arguments of what you declare
become keys of params.yaml, and their annotations set the range. docs/plugins.md has examples.
"""

from collections.abc import Callable, Iterable
from dataclasses import fields
from typing import TYPE_CHECKING, Any, Literal

from capswitch.core import registry
from capswitch.core.errors import CapswitchError, suggest
from capswitch.core.param_types import Count, Fraction, Natural, Positive, Share, Weight
from capswitch.core.registry import Component, Declared, load_entry
from capswitch.core.signatures import SET_BY_THE_STUDY, check_call, check_method

if TYPE_CHECKING:
    from capswitch.data.batches import Batch, Batches, Sentences, Split
    from capswitch.decoding.decoder_state import DecoderState
    from capswitch.decoding.sampling import roll_out
    from capswitch.models.body import Body
    from capswitch.models.classifier import Classifier
    from capswitch.switch.losses import Trained, Tuning
    from capswitch.training.objective import Objective, Outcome, Setup
    from capswitch.training.objectives.cross_entropy import CrossEntropy
    from capswitch.training.objectives.self_critical import SelfCritical
    from capswitch.training.rewards.cider import CiderReward
    from capswitch.training.rewards.reward import Reward, WeightedSum

__all__ = [
    "Batch",
    "Batches",
    "Body",
    "CiderReward",
    "Classifier",
    "Count",
    "CrossEntropy",
    "DecoderState",
    "Fraction",
    "Natural",
    "Objective",
    "Outcome",
    "Positive",
    "Reward",
    "SelfCritical",
    "Sentences",
    "Setup",
    "Share",
    "Split",
    "Trained",
    "Tuning",
    "Weight",
    "WeightedSum",
    "architecture",
    "classifier_loss",
    "decoder",
    "metric",
    "objective",
    "roll_out",
    "sampler",
]
# Imported on first use, so that a file of metrics alone does not bring PyTorch.
_MODULES = {
    "Batch": "data.batches",
    "Batches": "data.batches",
    "Body": "models.body",
    "CiderReward": "training.rewards.cider",
    "Classifier": "models.classifier",
    "CrossEntropy": "training.objectives.cross_entropy",
    "DecoderState": "decoding.decoder_state",
    "Objective": "training.objective",
    "Outcome": "training.objective",
    "Reward": "training.rewards.reward",
    "SelfCritical": "training.objectives.self_critical",
    "Sentences": "data.batches",
    "Setup": "training.objective",
    "Split": "data.batches",
    "Trained": "switch.losses",
    "Tuning": "switch.losses",
    "WeightedSum": "training.rewards.reward",
    "roll_out": "decoding.sampling",
}
_NEEDS = ("listener", "reward_model", "similar_images", "entailment")
_SCORING_MODELS = ("retriever", "judge", "matcher")


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'capswitch.extend' has no attribute '{name}'")
    return load_entry(f"capswitch.{_MODULES[name]}:{name}")


def metric(
    name: str, *, label: str = "", slow: bool = False, lower_is_better: bool = False
) -> Callable[[Declared], Declared]:
    """Register a function (captions, references) that gives a number for each image.

    After `captions` it may take any of `references`, `images` (the pictures' paths), `ids` and
    `device`. Its mean is the column `name`. It may give one number for all images instead, which
    gets no interval. A study computes a `slow` one for test rows only.
    """

    def adapt(function: Any, component: Component) -> Any:
        _check_function(function, component, ["captions", *component.arguments])
        return load_entry("capswitch.metrics.scoring:from_function")(function, component)

    return registry.metric(
        name, adapt=adapt, label=label, slow=slow, lower_is_better=lower_is_better
    )


def classifier_loss(name: str, *, label: str = "") -> Callable[[Declared], Declared]:
    """Register a function (logits, targets, frozen_logits) that gives a batch's loss.

    Or register a dataclass, a subclass of `Tuning`, which makes the classifier to decode with.
    """

    def adapt(function: Any, component: Component) -> Any:
        if isinstance(function, type):
            return _check_tuning(function, component)
        _check_function(function, component, ["logits", "targets", "frozen_logits"])
        return load_entry("capswitch.switch.losses:from_function")(function, component)

    return registry.classifier_loss(name, adapt=adapt, label=label)


def decoder(name: str, *, label: str = "") -> Callable[[Declared], Declared]:
    """Register a function (model, regions, *, classifier, max_steps) that decodes captions.

    It returns what `roll_out` does.
    """

    def check(function: Any, component: Component) -> Any:
        _check_function(function, component, ["model", "regions"], SET_BY_THE_STUDY)
        return function

    return registry.decoder(name, adapt=check, label=label)


def sampler(name: str, *, label: str = "", single: bool = False) -> Callable[[Declared], Declared]:
    """Register a function (model, regions, count, *, classifier, max_steps) for `comparisons`.

    It returns `count` captions for each image, as `roll_out` does. The study scores them as sets,
    from the CE and the RL model. Of a `single` one, it scores the RL model's one caption.
    """

    def check(function: Any, component: Component) -> Any:
        _check_function(function, component, ["model", "regions", "count"], SET_BY_THE_STUDY)
        if single:  # the study then leaves `count` out
            _check_function(function, component, ["model", "regions"], SET_BY_THE_STUDY)
        return function

    select = "r_at_1" if single else "human_curve"
    return registry.sampler(name, adapt=check, label=label, select=select, single=single)


def architecture(
    name: str, *, label: str = "", method_only: bool = False, model_keys: tuple[str, ...] = ()
) -> Callable[[Declared], Declared]:
    """Register a subclass of `Body`, built from (vocabulary_size, feature_size).

    One that is `method_only` cannot be listed in `models`. A folder that one of its `model_keys`
    names counts by its content.
    """
    return registry.architecture(
        name, adapt=_check_body, label=label, method_only=method_only, model_keys=model_keys
    )


def objective(
    name: str,
    *,
    label: str = "",
    needs: str | Iterable[str] = (),
    select: Literal["r_at_1", "human_curve"] = "r_at_1",
    keep_best: Literal["cider", "reward", "last"] = "cider",
    architecture: str = "",
    pretraining: tuple[str, ...] = (),
    sampling: tuple[str, ...] = (),
) -> Callable[[Declared], Declared]:
    """Register a subclass of `Objective`, built from (setup), to train the CE model in RL's place.

    `needs` names what it loads from `setup`, such as "listener". The study makes that first, and
    trains the objective again when it changes.

    On validation, `select` chooses among its settings, and `keep_best` among its checkpoints. With
    an `architecture` it trains a new model of that kind. `pretraining` and `sampling` each name one
    of its methods, and then the keys which that reads: the first gives the objective of a CE stage
    of its own, and the second draws sets of captions as a decoder would.
    """
    if select not in ("r_at_1", "human_curve") or keep_best not in ("cider", "reward", "last"):
        raise CapswitchError(
            "select is 'r_at_1' or 'human_curve'; keep_best 'cider', 'reward' or 'last'."
        )
    return registry.objective(
        name,
        adapt=_check_objective,
        label=label,
        needs=_checked_needs(needs),
        select=select,
        keep_best=keep_best,
        architecture=architecture,
        pretraining=pretraining,
        sampling=sampling,
    )


def _checked_needs(needs: str | Iterable[str]) -> tuple[str, ...]:
    """Return the names of an objective's needs. Refuse unknown ones, and models that score."""
    names = (needs,) if isinstance(needs, str) else tuple(dict.fromkeys(needs))
    for name in names:
        if name in _SCORING_MODELS:
            raise CapswitchError(
                f"The {name} scores the results, so nothing may be trained against it. Use "
                'needs=["listener"], a model that is made for that.'
            )
        if name not in _NEEDS:
            raise CapswitchError(f"needs: '{name}' is not known. {suggest(str(name), _NEEDS)}")
    return names


def _check_function(
    function: Any, component: Component, positional: list[str], keywords: tuple[str, ...] = ()
) -> None:
    """Check that a function takes these arguments, and the component's keys."""
    name = getattr(function, "__name__", component.name)
    check_call(function, name, positional, [*keywords, *component.keys])


def _check_subclass(declared: Any, component: Component, base: str) -> None:
    """Check that it is a subclass of `base`, with all methods that this leaves abstract."""
    if not (isinstance(declared, type) and issubclass(declared, __getattr__(base))):
        raise CapswitchError(f"Make '{component.name}' a subclass of capswitch.extend.{base}.")
    if missing := sorted(getattr(declared, "__abstractmethods__", ())):
        raise CapswitchError(f"Give '{component.name}' the methods {', '.join(missing)}.")


def _check_class(declared: Any, component: Component, base: str, arguments: list[str]) -> None:
    """Check that it is a complete subclass of `base`, which can be built from these arguments."""
    _check_subclass(declared, component, base)
    init_owner = next(parent for parent in declared.__mro__ if "__init__" in vars(parent))
    if init_owner.__module__.startswith("torch.") or init_owner is __getattr__("SelfCritical"):
        expected = ", ".join(["self", *arguments])
        raise CapswitchError(f"Give '{component.name}' a method __init__({expected}).")
    check_method(declared, "__init__", arguments, component.keys)


def _check_tuning(declared: Any, component: Component) -> Any:
    """Return a plug-in's subclass of `Tuning`, having checked its fields and its method."""
    _check_subclass(declared, component, "Tuning")
    if "__dataclass_fields__" not in vars(declared):
        raise CapswitchError(f"Put @dataclass(frozen=True) above the class {declared.__name__}.")
    for field in fields(declared):
        if field.name not in ("lr", "beta_prime", *component.keys):  # those two are finetune's
            raise CapswitchError(f"Give '{field.name}' a number, a truth value or text as default.")
    check_method(declared, "methods", ["tuned", "frozen"])
    return declared


def _check_body(declared: Any, component: Component) -> Any:
    """Return a plug-in's architecture, having checked its constructor and methods."""
    _check_class(declared, component, "Body", ["vocabulary_size", "feature_size"])
    check_method(declared, "encode", ["regions"])
    check_method(declared, "start", ["memory", "width"])
    check_method(declared, "step", ["memory", "state", "tokens"])
    return declared


def _check_objective(declared: Any, component: Component) -> Any:
    """Return a plug-in's objective, having checked its methods, and those its decorator names."""
    base = "SelfCritical" if component.keep_best == "reward" else "Objective"
    _check_class(declared, component, base, ["setup"])
    check_method(declared, "__call__", ["model", "batch"])
    check_method(declared, "prepare", ["model", "batches"])
    check_method(declared, "trained_with", ["model"])
    if component.keep_best == "reward" and {"similar_images", "entailment"} & {*component.needs}:
        raise CapswitchError(
            "similar_images and entailment cover only the training split, so they give no reward "
            'on validation. Set keep_best to "cider" or "last".'
        )
    for method, *keys in filter(None, (component.pretraining, component.sampling)):
        if not hasattr(declared, method) or not component.keys.keys() >= set(keys):
            raise CapswitchError(
                f"Name a method of '{component.name}', and then some of its keys, as in "
                '("draw_set", "spread").'
            )
    if component.pretraining:
        check_method(declared, component.pretraining[0], [])
    if component.sampling:
        keywords = ["count", *SET_BY_THE_STUDY]
        check_method(declared, component.sampling[0], ["model", "regions"], keywords)
    for key in component.sampling[1:]:
        if type(component.keys[key].default) not in (int, float):
            raise CapswitchError(f"sampling takes keys that are numbers. Leave '{key}' out.")
    return declared
