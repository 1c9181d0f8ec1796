"""What a target found: tables of our figures, the paper's apart from them, and whether each claim held."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from statistics import mean, stdev
from typing import NamedTuple

_LEAST_ITEMS = 50

Seeds = Sequence[float]  # one figure, from each seed


class Table(NamedTuple):
    title: str
    columns: Sequence[str]
    rows: Mapping[str, Sequence[Seeds | float | None]]  # a bare number is the paper's
    form: str = ".1f"

    def markdown(self) -> str:
        lines = [["", *self.columns], ["---"] * (len(self.columns) + 1)]
        lines += [[name, *(cell_of(value, self.form) for value in values)] for name, values in self.rows.items()]
        return f"{self.title}:\n\n" + "\n".join(f"| {' | '.join(line)} |" for line in lines)


class Claim(NamedTuple):
    text: str
    outcome: str  # held, failed, unclear or for the eye
    evidence: str


@dataclass
class Findings:
    budget: str
    tables: list[Table] = field(default_factory=list)
    claims: list[Claim] = field(default_factory=list)

    def more(self, text: str, first: Seeds, second: Seeds, form: str = ".1f", items: float = math.inf) -> None:
        """The claim that `first` exceeds `second`. It held, or failed, only if every seed agrees."""
        signs = {(ours > theirs) - (ours < theirs) for ours, theirs in zip(first, second, strict=True)}
        outcome = "held" if signs == {1} else "failed" if signs == {-1} else "unclear"
        evidence = f"{cell_of(first, form)} against {cell_of(second, form)}"
        evidence += ", from one seed" * (len(first) == 1)
        if items < _LEAST_ITEMS:
            outcome, evidence = "unclear", f"{evidence}, on only {items} items"
        self.claims.append(Claim(text, outcome, evidence))

    def for_the_eye(self, text: str) -> None:
        self.claims.append(Claim(text, "for the eye", "see the picture"))


def cell_of(value: Seeds | float | None, form: str) -> str:
    if value is None or isinstance(value, float | int):
        return "" if value is None else format(value, form)
    return format(mean(value), form) + (f" ± {stdev(value):{form}}" if len(value) > 1 else "")
