"""Channel names and units as recorders spell them, and the bipolar montage."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from fedward.core.errors import UserError, some_of

_CHAINS = ("FP1 F7 T7 P7 O1", "FP1 F3 C3 P3 O1", "FP2 F4 C4 P4 O2", "FP2 F8 T8 P8 O2", "FZ CZ PZ")
PAIRS = tuple((chain[i], chain[i + 1]) for chain in map(str.split, _CHAINS) for i in range(len(chain) - 1))
_RENAMED = {"T3": "T7", "T4": "T8", "T5": "P7", "T6": "P8", "01": "O1", "02": "O2"}
_ELECTRODE = re.compile(r"(FP|AF|FT|FC|TP|CP|PO|F|T|C|P|O)(Z|[1-9]|10)")
_MICROVOLTS = {"nv": 1e-3, "uv": 1, "μv": 1, "âμv": 1, "microv": 1, "mv": 1e3, "v": 1e6}


class Signal(NamedTuple):
    label: str
    unit: str
    rate: float


class Term(NamedTuple):
    signal: int
    microvolts: float
    """What one unit of the signal adds to the channel."""


class Channel(NamedTuple):
    name: str
    rate: float
    terms: tuple[Term, ...]


def electrodes(label: str) -> tuple[str, str] | None:
    """A scalp signal's electrode and its reference, which is '' if unnamed. None for anything else."""
    active, reference, *_ = [*re.sub(r"^EEG[\s:_-]*", "", label.strip().upper()).split("-"), ""]
    active, reference = (_RENAMED.get(name, name) for name in (active.strip(" ."), reference.strip(" .")))
    return (active, reference) if _ELECTRODE.fullmatch(active) else None


def choose_channels(
    signals: Sequence[Signal], blank_unit: str | None, least_rate: float
) -> tuple[list[Channel], list[str]]:
    """The standard pairs that can be had, or failing any the scalp signals as they are; and remarks on what is lost."""
    scalp = [(names, index) for index, signal in enumerate(signals) if (names := electrodes(signal.label))]
    if not scalp:
        raise UserError(f"it has no scalp EEG channel among {some_of([signal.label for signal in signals])}")
    found: dict[tuple[str, str], Term] = {}
    faults = []
    for names, index in scalp:
        label, unit, rate = signals[index]
        microvolts = _MICROVOLTS.get(unit.strip().casefold() or blank_unit or "")
        if microvolts is None:
            faults.append(f"{label} is in '{unit}'" if unit.strip() else f"{label} has no unit; state it as blank_unit")
        elif rate < least_rate:
            faults.append(f"{label} is sampled at {rate:g} Hz, under the {least_rate:g} Hz needed")
        else:
            found.setdefault(names, Term(index, microvolts))
    if not found:
        raise UserError(f"no channel is usable: {faults[0]}")
    pairs = {pair: terms for pair in PAIRS if (terms := _terms(*pair, found, signals))}
    chosen = pairs or {names: (term,) for names, term in found.items()}
    channels = [Channel("-".join(names).strip("-"), signals[t[0].signal].rate, t) for names, t in chosen.items()]
    remarks = [f"channels left out: {faults[0]}"] if faults else []
    unused = len(found) - len({term.signal for terms in chosen.values() for term in terms})
    if not pairs:
        remarks.append("has no standard bipolar pair, so its channels are used as recorded")
    elif len(pairs) < len(PAIRS) and unused:
        remarks.append(f"gives only {len(pairs)} of the {len(PAIRS)} standard pairs, and its other channels go unused")
    return channels, remarks


def _terms(left: str, right: str, found: dict[tuple[str, str], Term], signals: Sequence[Signal]) -> tuple[Term, ...]:
    if (left, right) in found:
        return (found[left, right],)
    if (right, left) in found:
        return (_negated(found[right, left]),)
    for (active, reference), term in found.items():
        other = found.get((right, reference))
        if active == left and other and signals[other.signal].rate == signals[term.signal].rate:
            return term, _negated(other)
    return ()


def _negated(term: Term) -> Term:
    return Term(term.signal, -term.microvolts)
