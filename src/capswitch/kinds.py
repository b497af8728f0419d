"""Names for the ranges of parameters. A key in params.yaml is checked by its argument's kind."""

Count = int  # from 1 up
Share = float  # from 0 to 1
Fraction = float  # from 0 to just under 1
Positive = float
Weight = float  # from 0 up
