"""How the input of a product is rounded to 8 bits. No way lets batch mates affect a row."""

from dataclasses import dataclass

import numpy as np

_SMOOTHING = 0.7  # the share of a channel's excess that moves into the weights
_HEADROOM = 1.25  # over the largest value in the calibration text


@dataclass(frozen=True)
class Rounding:
    """A `fixed` scale is set by calibration, and spares several passes; else each row has its own.

    `smooth` is for a layer norm's output, in which a few channels are far larger than the rest and
    would take all the levels (Xiao et al. 2023). `zero` is the level that stands for 0.
    """

    fixed: bool = False
    smooth: bool = False
    zero: int = 128

    @property
    def is_calibrated(self) -> bool:
        return self.fixed or self.smooth

    def divisors(self, peaks: np.ndarray) -> np.ndarray:
        """For each channel, from its largest magnitude. The weights are multiplied by the same."""
        if not self.smooth:
            return np.ones_like(peaks)
        return np.maximum(peaks / np.median(peaks), 1) ** np.float32(_SMOOTHING)

    def scale(self, peaks: np.ndarray) -> np.float32:
        return np.float32((peaks / self.divisors(peaks)).max() * _HEADROOM / 127)


BY_ROW = Rounding()
AFTER_NORM = Rounding(fixed=True, smooth=True)
AFTER_ATTENTION = Rounding(fixed=True)
AFTER_POOLING = Rounding(smooth=True)  # a mean of many tokens is smaller than any one
AFTER_GELU = Rounding(zero=16)  # it stays above -0.17, and its peak differs much between tokens
