"""A covariance in factored form, which cannot lose its definiteness or overflow."""

from typing import NamedTuple

import numpy as np

from arrayfit.linalg.arithmetic import nonzero, row_norms


class Covariance(NamedTuple):
    """For each target, `scale² · root @ meat @ rootᵀ`. No meat stands for the identity."""

    root: np.ndarray  # (..., P, m), with NaN in the row of a parameter that is not identified
    scale: np.ndarray  # (..., 1, k)
    meat: np.ndarray | None = None  # (..., k, m, m)
    rounding: np.ndarray | float = 0.0  # (..., 1, k) the meat's own

    def stderr(self) -> np.ndarray:
        """(..., P, k)"""
        size = row_norms(np, self.root)
        if self.meat is None:
            return size * self.scale
        unit = (self.root / nonzero(np, size))[..., None, :, :]
        variance = np.sum(unit @ self.meat * unit, axis=-1).mT
        return size * self.scale * np.sqrt(np.where(variance > self.rounding, variance, np.nan))

    def matrix(self) -> np.ndarray:
        """(..., k, P, P)"""
        root = self.root[..., None, :, :] * self.scale.mT[..., None]
        if self.meat is None:
            return root @ root.mT
        root = root + 0 * self.stderr().mT[..., None]
        return root @ self.meat @ root.mT
