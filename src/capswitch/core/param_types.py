"""The ranges of parameters. A key in params.yaml is checked by its argument's annotation."""

from typing import Annotated, Any

from annotated_types import Ge, Gt, Le, Lt

Count = Annotated[int, Ge(1)]
Natural = Annotated[int, Ge(0)]
Share = Annotated[float, Ge(0), Le(1)]
Fraction = Annotated[float, Ge(0), Lt(1)]
Positive = Annotated[float, Gt(0)]
Weight = Annotated[float, Ge(0)]

Value = bool | int | float | str  # what a component's key can hold

# The names by which catalogue.json gives a key's type.
NAMED_TYPES: dict[str, Any] = {
    "Count": Count,
    "Natural": Natural,
    "Share": Share,
    "Fraction": Fraction,
    "Positive": Positive,
    "Weight": Weight,
    "bool": bool,
    "int": int,
    "float": float,
    "str": str,
}
