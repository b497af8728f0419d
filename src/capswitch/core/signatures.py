"""Read a component's keys from its signature, and check that a user's function can be called."""

import inspect
from collections.abc import Callable, Iterable
from dataclasses import is_dataclass
from typing import Any, NamedTuple

from capswitch.core.errors import CapswitchError
from capswitch.core.param_types import Value

SET_BY_THE_STUDY = ("classifier", "max_steps")  # a decoder's arguments that are not its keys
METRIC_ARGUMENTS = ("references", "images", "ids", "device")  # what may follow a metric's captions


class Key(NamedTuple):
    """The type and default of a key that a component adds to params.yaml."""

    annotation: Any
    default: Value


def keys_of(source: Callable[..., Any], *, dataclass_fields: bool = False) -> dict[str, Key]:
    """Return a function's or a constructor's keyword-only arguments, as keys.

    With `dataclass_fields`, a dataclass's fields that have a default are keys too.
    """
    has_fields = dataclass_fields and is_dataclass(source)
    keys = {}
    for name, parameter in inspect.signature(source, eval_str=True).parameters.items():
        default, annotation = parameter.default, parameter.annotation
        is_keyword = parameter.kind is parameter.KEYWORD_ONLY and name not in SET_BY_THE_STUDY
        is_field = has_fields and default is not parameter.empty
        if not (is_keyword or is_field):
            continue
        if name in METRIC_ARGUMENTS and default is parameter.empty:
            raise CapswitchError(f"Put '{name}' before the *, or give it a default to make a key.")
        if not isinstance(default, Value):
            raise CapswitchError(f"Give '{name}' a number, a truth value or text as default.")
        keys[name] = Key(type(default) if annotation is parameter.empty else annotation, default)
    return keys


def metric_arguments(function: Callable[..., Any]) -> tuple[str, ...]:
    """Return which of `METRIC_ARGUMENTS` a plug-in's metric takes after the captions, in order.

    An argument of any other name stands for the references.
    """
    parameters = inspect.signature(function).parameters.values()
    if any(parameter.kind is parameter.VAR_POSITIONAL for parameter in parameters):
        return ("references",)
    names = [parameter.name for parameter in parameters if parameter.kind < parameter.KEYWORD_ONLY]
    arguments = (name if name in METRIC_ARGUMENTS else "references" for name in names[1:])
    return tuple(dict.fromkeys(arguments))


def check_call(
    function: Callable[..., Any],
    name: str,
    positional: Iterable[str],
    keywords: Iterable[str] = (),
) -> None:
    """Raise an error that shows the expected form, unless the function takes these arguments."""
    positional, keywords = list(positional), list(keywords)
    function = inspect.unwrap(function, stop=_names_its_arguments)
    signature = inspect.signature(function, follow_wrapped=False)
    try:
        signature.bind(*positional, **dict.fromkeys(keywords))
    except TypeError as error:
        expected = ", ".join([*positional, "*", *keywords] if keywords else positional)
        raise CapswitchError(
            f"{name} cannot take capswitch's arguments ({error}). Write it as {name}({expected})."
        ) from None


def check_method(
    owner: type, name: str, positional: Iterable[str], keywords: Iterable[str] = ()
) -> None:
    """Check a plain method as `check_call` does, with `self` before the arguments."""
    method = inspect.getattr_static(owner, name)
    if inspect.isfunction(method):
        check_call(method, name, ["self", *positional], keywords)
    elif method is object.__init__:
        check_call(lambda self: None, name, ["self", *positional], keywords)


def _names_its_arguments(function: Callable[..., Any]) -> bool:
    """Return False for a decorator's `(*args, **kwargs)`, which hides what it passes them to."""
    parameters = inspect.signature(function, follow_wrapped=False).parameters.values()
    return all(parameter.kind is not parameter.VAR_POSITIONAL for parameter in parameters)
