"""The filter's course through a record."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np


@dataclass(frozen=True)
class Trace:
    """Arrays are (variable or moment, node, time)."""

    samples: np.ndarray
    readings: np.ndarray  # As predicted.
    variances: np.ndarray
    before: np.ndarray  # The moments before each sample is taken in,
    after: np.ndarray  # and after.

    @classmethod
    def of(cls, samples: np.ndarray, course: np.ndarray) -> Trace:
        """From the core's array (time, node, column)."""
        predictions, moments = np.split(course.T, [2 * len(samples)])
        return cls(samples, predictions[0::2], predictions[1::2], *np.split(moments, 2))

    @cached_property
    def innovations(self) -> np.ndarray:
        """NaN for a sample that is missing, or is not scored."""
        return np.where(np.isnan(self.variances), np.nan, self.samples - self.readings)

    @cached_property
    def standardised(self) -> np.ndarray:
        return self.innovations / np.sqrt(self.variances)
