"""What quantising has done to a model."""

from dataclasses import dataclass

from oarlock import _core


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


def error_of(output: object, exact: object) -> OutputError | None:
    figures = _core.output_error(output, exact)
    return OutputError(*figures) if figures else None
