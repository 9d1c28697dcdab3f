"""What the fused pass does with each frame, by the steps of a torchvision chain."""

from functools import lru_cache
from itertools import takewhile

from streampipe.options.style import Style
from streampipe.options.tensor import TensorOptions
from streampipe.preprocess.fitting import Fitter, TensorFit
from streampipe.preprocess.geometry import Placement, Region, window_of
from streampipe.preprocess.plan import tensor_shape
from streampipe.preprocess.transforms.dice import Dice, KeyedDice, TorchDice
from streampipe.preprocess.transforms.folding import ChainFolder, Fold, flattened, input_of, own_name, with_methods
from streampipe.runtime.state import Item, SourceState


class ChainFitter(Fitter):
    """Whether a step can be folded may depend on the picture's size, so that is worked out for each."""

    def __init__(self, options: TensorOptions) -> None:
        super().__init__(options)
        self.seed = options.seed  # Without one, torch's global generator is drawn from.
        self.steps = flattened(options.transform)
        self._start, self._methods = input_of(self.steps), with_methods(self.steps)
        self._any_fold = lru_cache(maxsize=256)(lambda size, region: self._fold(size, region, KeyedDice()))
        self.usual = self._any_fold((2160, 3840), None)
        self.style = self.usual.style
        self.is_random = self.usual.after_fixed is not None
        fixed = list(takewhile(lambda step: "Random" not in str(own_name(step)), self.steps))
        if not self.is_random:  # A picture of another size might let a random step be folded, which nothing would draw.
            self._methods[len(fixed) :] = [(None, step) for step in self.steps[len(fixed) :]]
        geometry = [step for step in fixed[: self.usual.count] if own_name(step) in ("Resize", "CenterCrop")]
        self.key = repr((geometry, [getattr(step, "max_size", None) for step in geometry], self.usual.style[:3]))

    def _fold(self, size: tuple[int, int], region: Region | None, dice: Dice) -> Fold:
        return ChainFolder(window_of(size, region), self._start, dice).fold(self._methods, self._options.channels)

    def _drawn_fold(self, size: tuple[int, int], region: Region | None, key: tuple[str, int]) -> Fold:
        if not self.is_random:
            return self._any_fold(size, region)
        return self._fold(size, region, TorchDice() if self.seed is None else KeyedDice(self.seed, *key))

    def fold_of(self, item: Item) -> Fold:
        if item.fold is None:
            item.fold = self._drawn_fold(item.picture.format.size, item.state.roi, item.draw_key)
            item.has_drawn = self.is_random
        return item.fold

    def fit_of(self, item: Item) -> TensorFit:
        if not self.is_random:
            return self.fit(item.picture.format, item.state.roi)
        placement, style, _, _, _, after_fixed = self.fold_of(item)
        return TensorFit(placement, style, tensor_shape(item.picture.format, placement, style), after_fixed)

    def _place(self, size: tuple[int, int], region: Region | None) -> tuple[Placement, Style]:
        fold = self._any_fold(size, region)
        return fold.fixed, fold.style

    def _place_frame(self, state: SourceState, index: int, size: tuple[int, int]) -> tuple[Placement, Style]:
        return self._drawn_fold(size, state.roi, (state.name, index))[:2]
