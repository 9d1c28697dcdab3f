"""Preprocessing clips: each frame once, however many clips it is in, unless a random step is drawn for each clip."""

import copy
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any

import torch

from streampipe.errors import ConfigError
from streampipe.picture import DeferredPicture
from streampipe.preprocess.buffers import BatchBuffer, Preprocessor
from streampipe.preprocess.geometry import Placement
from streampipe.preprocess.pool import Pool
from streampipe.preprocess.stacks import Stacks
from streampipe.runtime.locks import new_lock
from streampipe.runtime.state import Item


class ClipPreprocessor(Preprocessor):
    def __init__(self, of_frames: Preprocessor, *, overlaps: bool) -> None:
        super().__init__(of_frames.fitter, of_frames.fallbacks)
        of_frames.check_for_clips()
        self.of_frames, self.overlaps, self.pool = of_frames, overlaps, Pool(pinned=of_frames.pinned)
        self.workers_per_core, self.serial, self.stages = of_frames.workers_per_core, of_frames.serial, of_frames.stages
        self.chunk, self.device, self.destination = 1, of_frames.device, of_frames.destination
        self.lock = new_lock()  # held while frames that later clips need are made

    def free_memory(self) -> None:
        self.pool.clear()

    def shape(self, item: Item) -> Hashable:
        return self.of_frames.shape(item)

    def new_buffer(self, shape: Any, capacity: int) -> BatchBuffer:
        return ClipBuffer(self)


class ClipBuffer(BatchBuffer):
    def __init__(self, owner: ClipPreprocessor) -> None:
        super().__init__()
        self.frame_placements: dict[int, list[Placement | str]] = {}
        self._owner = owner
        self._clips: dict[int, torch.Tensor | list[torch.Tensor]] = {}  # whole, or frame by frame
        self._stacks = Stacks(owner.device)

    def prepare(self, slot: int, item: Item) -> Callable[[], object]:
        return partial(self._make, slot, item)

    def _make(self, slot: int, clip: Item) -> None:
        owner, frames = self._owner, clip.clip
        if not owner.overlaps and (buffer := _made_whole(frames)):
            slots = list(range(len(frames)))
            self._clips[slot], placements = buffer.tensor(slots), [buffer.placements[each] for each in slots]
        elif owner.fitter.is_random or not (owner.overlaps or any(frame.early for frame in frames)):
            self._clips[slot], placements, _ = self._preprocessed(clip, list(frames))
            for frame in () if owner.overlaps else frames:
                _let_planes_go(frame)
        else:
            rows = self._frame_by_frame(clip)
            self._clips[slot], placements = [row for row, _ in rows], [placement for _, placement in rows]
        self.frame_placements[slot], self.placements[slot] = placements, placements[-1]

    def _frame_by_frame(self, clip: Item) -> list[tuple[torch.Tensor, Placement | str]]:
        """Each frame's tensor and placement, of which some may be made already."""
        with self._owner.lock:
            for frame in clip.clip:
                if (early := frame.early) and frame.made is None:
                    frame.made = early.batch.buffer.row(early.slot), early.batch.buffer.placements[early.slot]
            if fresh := [frame for frame in dict.fromkeys(clip.clip) if frame.made is None]:
                tensor, placements, has_drawn = self._preprocessed(clip, fresh)
                made = dict(zip(fresh, zip(tensor, placements, strict=True), strict=True))
                for frame in () if has_drawn else fresh:
                    frame.made = made[frame]
                    _let_planes_go(frame)
            return [frame.made or made[frame] for frame in clip.clip]

    def _preprocessed(self, clip: Item, frames: list[Item]) -> tuple[torch.Tensor, list[Placement | str], bool]:
        """With the clip's own draws. Also each frame's placement, and whether anything was drawn."""
        copies = [copy.copy(frame) for frame in frames]
        for each in copies:
            each.draw, each.fold = (
                clip.draw,
                clip.fold if each.picture.format.size == clip.picture.format.size else None,
            )
        if (buffer := self._owner.of_frames.fill_now(copies)) is None:
            raise ConfigError(f"{clip.state.name}: the frames of a clip must all come out in one size")
        slots = list(range(len(frames)))
        return buffer.tensor(slots), [buffer.placements[slot] for slot in slots], any(each.has_drawn for each in copies)

    def finish(self, slots: list[int]) -> list[list[int]]:
        clips, self._clips = self._clips, {}

        def stack(group: list[int]) -> torch.Tensor:
            if len(group) == 1 and isinstance(whole := clips[group[0]], torch.Tensor):
                return whole[None]
            frames = self._owner.pool.stacked([frame for slot in group for frame in clips[slot]], keeps_layout=True)
            return frames.unflatten(0, (len(group), -1))

        return self._stacks.fill(slots, {slot: clips[slot][0] for slot in slots}, stack)

    def tensor(self, slots: list[int]) -> torch.Tensor:
        return self._stacks.rows(slots)


def _made_whole(frames: Sequence[Item]) -> BatchBuffer | None:
    """The buffer in which these frames' tensors were made early, if each is in its own place there."""
    batch = frames[0].early and frames[0].early.batch
    in_place = (frame.early and frame.early[:2] == (batch, slot) for slot, frame in enumerate(frames))
    return batch.buffer if all(in_place) else None


def _let_planes_go(frame: Item) -> None:
    if decode_again := frame.picture.decode_again:
        frame.picture = DeferredPicture(frame.picture.format, decode_again, frame.picture.path)
