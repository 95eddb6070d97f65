"""What quantising has done to a model."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class OutputError:
    """How far an output is from that of the model as it was."""

    relative: float
    """The L2 norm of the difference, as a share of the exact output's unless that is zero."""
    cosine: float
    largest: float
    """The largest difference in one element."""


@dataclass(frozen=True)
class Quantization:
    """From `Program.quantization`."""

    type: str
    matrices: list[str]
    """The names of the weights that were rounded."""
    bytes_before: int
    """Of all the model's weights."""
    bytes_after: int
    errors: dict[str, OutputError | None]
    """By output. None for one that has another shape now, or differs in what is finite."""


def _arrays(value: Any) -> list[NDArray[Any]]:
    return [] if value is None else value if isinstance(value, list) else [value]


def _numbers(value: Any) -> NDArray[np.float64]:
    parts = [x.astype(np.float64).ravel() for x in _arrays(value) if x.dtype != object]
    return np.concatenate([np.zeros(0), *parts])


def error_of(output: Any, exact: Any) -> OutputError | None:
    if [x.shape for x in _arrays(output)] != [x.shape for x in _arrays(exact)]:
        return None
    ours, theirs = _numbers(output), _numbers(exact)
    is_finite = np.isfinite(ours) & np.isfinite(theirs)
    if not np.array_equal(ours[~is_finite], theirs[~is_finite], equal_nan=True):
        return None
    ours, theirs = ours[is_finite], theirs[is_finite]
    error, our_norm, their_norm = (float(np.linalg.norm(x)) for x in (ours - theirs, ours, theirs))
    norms = our_norm * their_norm
    return OutputError(
        relative=error / (their_norm or 1),
        cosine=float(ours @ theirs) / norms if norms else float(error == 0),
        largest=float(np.abs(ours - theirs).max(initial=0)),
    )
