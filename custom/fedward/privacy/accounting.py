"""From Gaussian releases to (ε, δ), by Opacus's Rényi accountant. Opacus takes seconds to import, so it comes late."""

import math
import warnings
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq

from fedward.core.errors import UserError
from fedward.core.privacy import UNITS, Unit

# Opacus's own orders, and higher ones: without those no ε under 0.1 can be shown.
ORDERS = np.array(
    [*(1 + n / 10 for n in range(1, 100)), *range(12, 64), 64, 80, 96, 128, 192, 256, 384, 512, 768, 1024]
)
_NOISE_RANGE = (1e-4, 1e6)


class Charge(NamedTuple):
    """`steps` releases of a sum over units, each sampled at `sample_rate`, with `noise` times its sensitivity."""

    purpose: str
    unit: Unit | None
    """None is a release without privacy."""
    noise: float = 0
    sample_rate: float = 1
    steps: int = 1


WITHOUT_PRIVACY = Charge("all of a run", None)


@lru_cache(maxsize=1024)
def _rdp(noise: float, sample_rate: float, order_factor: int = 1) -> np.ndarray:
    from opacus.accountants.analysis.rdp import compute_rdp

    orders = order_factor * ORDERS[: np.searchsorted(ORDERS, ORDERS[-1] / order_factor, "right")]
    rdp = compute_rdp(q=sample_rate, noise_multiplier=noise, steps=1, orders=orders.tolist())
    return np.pad(np.asarray(rdp, float), (0, len(ORDERS) - len(orders)), constant_values=np.inf)


def _rdp_for(unit: Unit, charge: Charge) -> np.ndarray:
    if charge.unit is None or UNITS.index(charge.unit) < UNITS.index(unit):
        return np.full(len(ORDERS), np.inf)
    if (charge.unit, unit) == ("patient", "record"):
        # One record more or less swaps a patient for another: a removal and an addition (Mironov 2017, corollary 4).
        return ((ORDERS - 0.5) / (ORDERS - 1) + 1) * _rdp(charge.noise, charge.sample_rate, 2)
    return _rdp(charge.noise, charge.sample_rate)


def epsilon(charges: Iterable[Charge], unit: Unit, delta: float, order: float | None = None) -> float:
    """What the charges together reveal of one unit, by one Rényi order or else the best.

    It is infinite where any protects only a smaller unit, or none.
    """
    from opacus.accountants.analysis.rdp import get_privacy_spent

    parts = [charge.steps * _rdp_for(unit, charge) for charge in charges if charge.steps]
    if not parts:
        return 0.0
    used = slice(None) if order is None else np.isclose(ORDERS, order)
    with warnings.catch_warnings(action="ignore"):  # at either end of the orders the bound is loose, and still holds
        spent, _ = get_privacy_spent(orders=ORDERS[used], rdp=np.sum(parts, axis=0)[used], delta=delta)
    return max(0.0, float(spent))


def roomiest_order(charges: Sequence[Charge], unit: Unit, delta: float, budget: float) -> float:
    """The Rényi order at which these charges leave most of a budget for Gaussian releases, whose cost rises with it."""
    return float(max(ORDERS, key=lambda order: (budget - epsilon(charges, unit, delta, order)) / order))


def bounded(value: float) -> float | None:
    """JSON has no infinity, so an unbounded ε is None."""
    return value if value < math.inf else None


def calibrate(spend: Callable[[float], float], target: float) -> float:
    """The least noise, to four digits, at which `spend(noise)` is no more than the target."""

    def excess(log_noise: float) -> float:
        return math.log(max(spend(math.exp(log_noise)), 1e-9) / target)

    least, most = map(math.log, _NOISE_RANGE)
    low = high = 0.0
    while excess(high) > 0:
        if (high := high + 1.5) > most:
            raise UserError(f"No noise reaches an epsilon of {target:g} at this delta. Raise either.")
    while excess(low) < 0:
        if (low := low - 1.5) < least:
            return _NOISE_RANGE[0]
    noise = math.exp(brentq(excess, low, high, xtol=1e-5) + 2e-5) if low < high else 1.0
    digit = 10.0 ** (math.floor(math.log10(noise)) - 3)
    return float(f"{math.ceil(noise / digit) * digit:.4g}")
