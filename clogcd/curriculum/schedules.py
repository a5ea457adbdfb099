"""λ(e), the weight of the easy task: Table 2 of the task-space paper."""

import math
from collections.abc import Callable
from numbers import Real

from clogcd.utils.errors import InputError, format_names

type Schedule = Callable[[int], float]
SCHEDULES: dict[str, Callable[[int, float], float]] = {
    "cosine": lambda e, length: (math.cos(e * math.pi / length) + 1) / 2,
    "linear": lambda e, length: 1 - e / length,
    "concave": lambda e, length: 1 - (e / length) ** 2,
    "convex": lambda e, length: (e - length) ** 2 / length**2,
    "exponential": lambda e, length: 1e-3 ** (e / length),
    "logarithm": lambda e, length: math.log(1 + length - e) / math.log(1 + length),
    "step": lambda e, length: 1.0,
}


def make_schedule(schedule: str | Schedule, length: float | None = None) -> Schedule:
    """Returns λ as a function of the epoch, counted from 0.

    Args:
        schedule: A key of `SCHEDULES`, or a function of the epoch.
        length: L, the epoch from which λ is 0. A function needs none.

    Raises:
        InputError: If an argument is invalid, and later if a function gives a value outside 0..1.

    >>> make_schedule("linear", 10)(5)
    0.5
    """
    if not callable(schedule) and schedule not in SCHEDULES:
        raise InputError(
            f"schedule must be a function of the epoch or one of {format_names(SCHEDULES)}; got {schedule!r}."
        )
    if length is None and callable(schedule):
        length = math.inf
    if not isinstance(length, Real) or not length > 0:
        raise InputError(f"length (L) must be a number of epochs above 0; got {length!r}.")
    end = float(length)

    def compute_easy_weight(epoch: int) -> float:
        if epoch >= end:
            return 0.0
        value = float(schedule(epoch) if callable(schedule) else SCHEDULES[schedule](epoch, end))
        if not 0 <= value <= 1:
            raise InputError(f"λ must lie between 0 and 1; the schedule gave {value} for epoch {epoch}.")
        return value

    return compute_easy_weight
