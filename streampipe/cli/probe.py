"""``streampipe probe``."""

import json
from typing import Annotated, Any

import typer

from streampipe.cli import options as flags
from streampipe.options.definition import Tag
from streampipe.runtime.text import printable


def _lines(facts: dict[str, Any]) -> dict[str, str]:
    color, gap, fps = facts["color"], facts.get("keyframe_gap"), facts.get("fps")
    described = [
        color["matrix"] and color["matrix"] + " (assumed, as it is untagged)" * color["assumed"],
        f"{color['range']} range",
    ]
    described += [f"{color['bits']} bit", color["transfer"] != "sdr" and f"{color['transfer'].upper()}, tone-mapped"]
    turned = [
        f"rotated {facts['rotation']} degrees clockwise" * bool(facts["rotation"]),
        "mirrored" * facts["mirrored"],
    ]
    turned += [
        f"pixel aspect {facts['pixel_aspect']:.4g}" * (facts["pixel_aspect"] != 1),
        "interlaced" * facts["interlaced"],
    ]
    lines = {
        "source": facts["source"],
        "codec": f"{facts['codec']} in {facts['container']}" if facts.get("container") else facts["codec"],
        "read by": facts.get("reader"),
        "stream": facts.get("video_streams", 1) > 1 and f"{facts['video_stream']}, of {facts['video_streams']} from 0",
        "size": ", ".join(filter(None, [f"{facts['height']} high, {facts['width']} wide", *turned])),
        "frames": facts["frames"] and f"{facts['frames']:,}",
        "rate": fps and f"{fps:.4g} fps, measured" + ", variable" * facts["variable_rate"],
        "keyframes": gap and f"up to {gap['frames']:,} frames ({gap['seconds']:.3g} s) apart",
        "colour": ", ".join(filter(None, described)),
        "path": "; ".join(facts["path"].values()),
    }
    return {name: text for name, text in lines.items() if text}


@flags.with_options(Tag.PROBE)
def probe(
    options: dict[str, Any],
    source: Annotated[str, typer.Argument(metavar="SOURCE", help="A file, a folder, a URL or a camera.")],
    as_json: flags.JsonFlag = False,
) -> None:
    """Say what a source is, and how it will be read."""
    from streampipe.options.pipeline import Options
    from streampipe.sources.resolve import resolve

    checked = Options(**options)
    found = [{"source": each.name, **each.probe(checked)} for each in resolve(source, checked)]
    if as_json:
        print(json.dumps(found[0] if len(found) == 1 else found, indent=2))
    else:
        print(
            "\n\n".join(
                "\n".join(f"{name:10} {printable(text)}" for name, text in _lines(facts).items()) for facts in found
            )
        )
