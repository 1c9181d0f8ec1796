"""The result of `inspect` as lines for a person."""

from collections.abc import Mapping
from typing import Any

_LISTED = 12
_MUCH_SHRUNK = 4


def inspection_lines(summary: Mapping[str, Any]) -> dict[str, str]:
    lines = {
        "Items": f"{summary['count']:,} ({summary['kind']})",
        "Skipped": f"{len(summary['skipped']):,}",
        "Formats": counts_of(summary["formats"]),
        "Sizes": _spread({name: _size(size) for name, size in summary["sizes"].items()}),
        "Seconds": _spread({name: f"{seconds:.3g}" for name, seconds in summary["seconds"].items()}),
        "Sample rates": counts_of(summary["sample_rates"]),
        "Channels": ", ".join(summary["preprocessing"]["channel_names"]) or counts_of(summary["channels"]),
        "Values": "; ".join(f"{name} {low:.6g} to {high:.6g}" for name, (low, high) in summary["ranges"].items()),
        "To match the rest": ", ".join(
            f"{name} x {gain:g}" for name, gain in summary["preprocessing"]["gains"].items() if gain != 1
        ),
        "With gaps": _count(summary["with_gaps"]),
        "Classes": counts_of(summary["classes"]),
        "Unlabelled": _count(summary["unlabelled"]),
        "Boxes": _count(summary["boxes"]),
        "Masks": _count(summary["masks"]),
        "Mask values": counts_of(summary["mask_values"]),
        "Label faults": _some([f"{fault['name']} {fault['reason']}" for fault in summary["label_faults"]], "; "),
        "Duplicates": _some([_some(names, " = ", 4) for names in summary["duplicates"]], "; ") or "none",
        "Tiles": _count(summary["tiles"]),
        "The network sees": _size(summary["shape"]),
        "Contact sheet": summary["sheet"],
    }
    if summary["shrunk"] > _MUCH_SHRUNK:
        lines["The network sees"] += f", {summary['shrunk']:.0f} times smaller; --tile N keeps the detail"
    return {name: text for name, text in lines.items() if text}


def _size(size: list[int]) -> str:
    return " x ".join(map(str, size))


def _count(count: int | None) -> str:
    return f"{count:,}" if count else ""


def counts_of(counts: Mapping[str, int]) -> str:
    return _some([f"{name} ({count:,})" for name, count in counts.items()], ", ", 2 * _LISTED)


def _spread(ends: Mapping[str, str]) -> str:
    different = set(ends.values())
    return different.pop() if len(different) == 1 else ", ".join(f"{name} {text}" for name, text in ends.items())


def _some(texts: list[str], joint: str, most: int = _LISTED) -> str:
    return joint.join(texts[:most] + ([f"{len(texts) - most:,} more"] if len(texts) > most else []))
