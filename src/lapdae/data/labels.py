"""Labels as text, spelt so that one class has one name."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence

_NUMBER = re.compile(r"[+-]?\d+([.,]\d*)(e[+-]?\d+)?", re.IGNORECASE)
_NO_LABEL = {"", "nan", "NaN", "NA", "N/A", "n/a", "#N/A", "NULL", "?"}


def typed_label(cell: str) -> str | None:
    """A table's cell without its stray spaces. 1, 1.0 and 1,0 are one class."""
    text = " ".join(unicodedata.normalize("NFC", cell).replace("\N{MINUS SIGN}", "-").replace("\0", "").split())
    if _NUMBER.fullmatch(text):
        return repr(float(text.replace(",", "."))).removesuffix(".0") if _loses_nothing(text) else text
    return None if text in _NO_LABEL else text


def one_spelling(labels: Sequence[str | None], known: Iterable[str] = ()) -> list[str | None]:
    """Cat, CAT and cat become the `known` or else the commonest spelling. Short codes such as Aa and aa stay apart."""
    known, counts = set(known), Counter(label for label in labels if label is not None)
    spellings: dict[str, str] = {}
    for label in [
        *sorted(known),
        *sorted(counts, key=lambda label: (counts[label], label.isascii(), -len(label), label), reverse=True),
    ]:
        spellings.setdefault(_without_case(label), label)
    chosen = {label: label if label in known else spellings[_without_case(label)] for label in counts}
    return [None if label is None else chosen[label] for label in labels]


def _without_case(label: str) -> str:
    label = unicodedata.normalize("NFKC", label).removesuffix(".")
    usual = label in (label.lower(), label.upper(), label.title(), label.capitalize())
    return label.casefold() if usual and len(label) > 2 else label


def _loses_nothing(number: str) -> bool:
    """The codes 1.10 and 1.1 are two classes."""
    return float(number.replace(",", ".")).is_integer() or "e" in number.lower() or not number.endswith("0")
