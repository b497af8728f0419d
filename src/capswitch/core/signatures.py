"""Check that a user's function or method can be called as capswitch will call it."""

import inspect
from collections.abc import Callable, Iterable
from typing import Any

from capswitch.core.errors import CapswitchError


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
    return all(each.kind is not each.VAR_POSITIONAL for each in parameters)
