"""How sources and terms are shown on the pages."""

import colorsys
import os
from collections.abc import Iterable

from streampipe.reporting.stored import Json

TERMS = {
    "decode": "from a packet's arrival to its picture",
    "preprocess": "resizing and normalizing a picture into its slot in the batch",
    "batch": "waiting for the batch to fill",
    "transfer": "bringing the batch to the device",
    "model": "the model, with its NMS",
    "model:carry": "moving boxes to frames that the model did not see",
    "consumer": "your own code, from getting one batch to asking for the next",
    "save": "from save() until the frame is written",
    "total": "from a frame's arrival to your hands",
    "wait:consumer": "frames held up by your own code",
    "wait:model": "frames held up by the model",
    "wait:save": "frames held up by saving",
    "wait:upstream": "frames held up by the camera or the network, and the backlog after that",
    "sampled": "not chosen by fps; no loss",
    "still": "unchanged, so the motion gate passed over it; no loss",
    "unclipped": "left over after the last whole clip; no loss",
    "stopped": "read, but the run ended first; no loss",
    "stale": "overtaken by a newer frame before it could be used",
    "budget": "past a budget that says to drop",
    "degraded": "given up to stay within a degrade budget",
    "corrupt": "lost or damaged, or it depended on a frame that was",
    "failed": "not usable with its source's settings",
}


def explain_stage(report: Json, name: str) -> str:
    if name == "model" and (model := report.get("options", {}).get("model")):
        return f"{model}, with its NMS"
    if name.startswith("preprocess:"):
        return "a step of your transform"
    return TERMS[name] if name in TERMS and name != "model" else "a step of yours"


def colors_of(names: Iterable[str]) -> dict[str, str]:
    """By a name's place in the alphabet, so that it is the same in every chart and in every run of those cameras."""
    colors = {}
    for number, name in enumerate(sorted(names)):
        hue, lightness = (0.61 + number * 0.618034) % 1, (0.45, 0.33, 0.55)[number % 3]
        colors[name] = "#" + "".join(f"{round(255 * part):02x}" for part in colorsys.hls_to_rgb(hue, lightness, 0.75))
    return colors


def _cut(name: str, others: list[str], longest: int) -> str:
    """Keep its start, and the part where it first differs from the name that is most like it."""
    head = longest // 3
    differs_at = max((len(os.path.commonprefix([name, other])) for other in others), default=len(name))  # noqa: RUF071
    start = min(differs_at - head, len(name) - (longest - head - 1))
    if start <= head:
        return name[: longest - 1] + "…"
    return (
        name[:head]
        + "…"
        + (name[start:] if len(name) - start < longest - head else name[start : start + longest - head - 2] + "…")
    )


def short_names(names: Iterable[str], longest: int) -> dict[str, str]:
    """No two are the same."""
    ordered = sorted(names)
    short: dict[str, str] = {}
    taken = {name for name in ordered if len(name) <= longest}
    for at, name in enumerate(ordered):
        text = name
        if len(name) > longest:
            text = _cut(name, ordered[max(at - 1, 0) : at] + ordered[at + 1 : at + 2], longest)
            while text in taken:
                text += f" {at + 1}"
        short[name] = text
        taken.add(text)
    return short
