"""The fused pass in plain torch. The kernels are tested against it, and it runs on devices that have no kernel."""

from typing import Any

import numpy as np
import torch

from streampipe.preprocess.color import TABLE_STEPS, ToneMap
from streampipe.preprocess.kernel.taps import Taps
from streampipe.preprocess.plan import Plan


def _filtered(samples: torch.Tensor, taps: Taps) -> torch.Tensor:
    """Along the first of three axes."""
    weights = torch.from_numpy(taps.weights).to(samples.device)
    first = torch.from_numpy(taps.first.astype(np.int64)).to(samples.device)
    rows = [
        samples[(first + t).clamp(max=len(samples) - 1)] * weight[:, None, None] for t, weight in enumerate(weights)
    ]
    return sum(rows[1:], rows[0])


def _mixed(components: torch.Tensor, matrix: Any) -> torch.Tensor:
    matrix = torch.from_numpy(matrix).to(components.device)
    return ((components[..., None, :] * matrix[:, :3]).sum(-1) + matrix[:, 3]).clamp(0, 1)


def _tone_mapped(yuv: torch.Tensor, tone: ToneMap) -> torch.Tensor:
    def through(table: Any, positions: torch.Tensor) -> torch.Tensor:
        return torch.from_numpy(table).to(yuv.device)[(positions.clamp(max=1) * TABLE_STEPS + 0.5).long()]

    table, steps = torch.from_numpy(tone.light).to(yuv.device), _mixed(yuv, tone.to_rgb) * TABLE_STEPS
    light = _mixed(torch.lerp(table[steps.long()], table[steps.long() + 1], steps.frac()), tone.gamut)
    return through(tone.signal, (light * through(tone.gain, light.amax(-1, keepdim=True).sqrt())).sqrt())


def reference(planes: list[torch.Tensor], plan: Plan) -> torch.Tensor:
    resized = []
    for number, plane in enumerate(planes):
        # Some devices lack uint16, so its bits travel as int16.
        samples = (plane.view(torch.int16).int() & 0xFFFF if plane.element_size() == 2 else plane).float()
        rows, columns = plan.rows[min(number, 1)], plan.columns[min(number, 1)]
        lines = _filtered(samples, rows)
        if len(rows.weights) > 2 or plane.is_floating_point():  # Like Pillow, clip what a long filter overshoots by.
            lines = lines.clamp(0, {1: 255, 2: 65535}.get(plane.element_size(), 1))
        resized.append(_filtered(lines.transpose(0, 1), columns))
    components = torch.cat(resized, dim=2)
    components = components if plan.transposed else components.transpose(0, 1)

    color = components[..., :3] if components.shape[2] >= 3 else components[..., :1].expand(-1, -1, 3)
    values = _mixed(_tone_mapped(color, plan.tone) if plan.tone else color, plan.matrix)
    if len(plan.matrix) % 2 == 0:  # alpha or depth
        values[..., -1:] = _mixed(components[..., -1:].expand(-1, -1, 3), plan.matrix[-1:])

    top, left, height, width = plan.content
    scale, shift = torch.from_numpy(plan.levels).to(values.device).T
    canvas = torch.from_numpy(plan.grey).to(values.device).repeat(*plan.placement.size, 1)
    canvas[top : top + height, left : left + width] = values * scale + shift
    canvas = (canvas + 0.5 if plan.style.dtype == "uint8" else canvas).to(getattr(torch, plan.style.dtype))
    return canvas.permute(2, 0, 1) if plan.style.layout == "chw" else canvas
