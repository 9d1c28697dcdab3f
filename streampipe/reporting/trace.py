"""The newest spans in Chrome's trace format, which Perfetto opens. Arrows follow each frame from thread to thread."""

import json
from collections import defaultdict
from pathlib import Path
from typing import Any

from streampipe.reporting.recorder import Recorder
from streampipe.storage import files

_NAMES = {"total": "hand-over"}


def write_trace(path: Path, recorder: Recorder, stages: tuple[str, ...]) -> None:
    events: list[dict[str, Any]] = [{"ph": "M", "pid": 1, "name": "process_name", "args": {"name": "streampipe"}}]
    rows: dict[tuple[int, str], int] = {}
    free_from_us: dict[int, float] = {}
    frames: dict[tuple[str, int], list[dict[str, Any]]] = defaultdict(list)
    # ``total`` spans the other stages, so it is drawn as the moment that it ends.
    spans = [(s[3] + s[5] * (s[0] == "total"), *s) for s in recorder.trace or ()]
    for at_s, stage, state, index, _, wait_s, work_s, shared_by, breached, thread in sorted(spans, key=lambda s: s[0]):
        own_row = "" if stage in stages else stage  # Steps inside a stage may overlap each other.
        if (row := rows.get((thread, own_row))) is None:
            row = rows[thread, own_row] = len(rows) + 1
            name = f"{recorder.thread_names.get(thread, 'ended thread').removeprefix('streampipe-')} {own_row}".strip()
            events.append({"ph": "M", "pid": 1, "tid": row, "name": "thread_name", "args": {"name": name}})
        # Frames that came out of one call share its time, and slices on a row must not overlap.
        start_us = round(max((at_s - recorder.began_s) * 1e6, free_from_us.get(row, 0)), 1)
        length_us = round(max(0 if stage == "total" else work_s * 1e6 / shared_by, 1), 1)
        free_from_us[row] = start_us + length_us + 0.1
        details = {"source": state.name, "index": index, "wait_ms": round(wait_s * 1000, 3), "over_budget": breached}
        place = {"pid": 1, "tid": row, "ts": start_us}
        events.append(
            {"ph": "X", "name": _NAMES.get(stage, stage), "cat": "stage", **place, "dur": length_us, "args": details}
        )
        if not own_row:
            frames[state.name, index].append(place)
    for number, places in enumerate(frames.values(), 1):
        for i, place in enumerate(places if len(places) > 1 else ()):
            phase = "s" if i == 0 else "f" if i == len(places) - 1 else "t"
            events.append({"ph": phase, "name": "frame", "cat": "frame", "id": number, "bp": "e", **place})
    files.replace(path, json.dumps({"traceEvents": events, "displayTimeUnit": "ms"}, separators=(",", ":")).encode())
