"""Seizures among events that are named in free text."""

import re
from collections.abc import Sequence

from fedward.tasks.seizure.listings import Seizure
from fedward.tasks.seizure.survey import Annotation

_MENTIONS = re.compile(r"\b(seiz\w*|sz|ictal)\b")
_PLAIN_WORDS = {
    *("seizure", "seiz", "sz", "ictal", "eeg", "comment", "clinical", "subclinical", "electrographic", "epileptic"),
    *("focal", "partial", "generalized", "generalised", "tonic", "clonic", "myoclonic", "absence"),
}
_STARTS, _ENDS = {"start", "starts", "onset", "begin", "begins", "on"}, {"end", "ends", "offset", "stop", "off"}
# A second onset this soon, with no end between, is the same seizure: its clinical onset after its EEG onset.
_SAME_SEIZURE_SECONDS = 300


def _words(text: str) -> list[str]:
    return re.findall(r"[a-z]+|\?", text.lower())


def mentions_seizure(text: str) -> bool:
    return bool(_MENTIONS.search(" ".join(_words(text))))


def is_seizure(text: str) -> bool:
    """Beyond doubt, unlike 'possible seizure?' or 'seizure free'. SzCORE's types all start with sz_."""
    plain = set(_words(text)) <= _PLAIN_WORDS | _STARTS | _ENDS or text.lower().startswith(("sz_", "sz-"))
    return mentions_seizure(text) and plain


def annotated_seizures(annotations: Sequence[Annotation]) -> tuple[list[Seizure], list[Seizure]]:
    """The seizures, and the times where a note leaves it open."""
    seizures: list[Seizure] = []
    unclear = []
    for onset, seconds, text in sorted(note for note in annotations if mentions_seizure(note.text)):
        last = seizures[-1] if seizures else Seizure(0, 0)
        if not is_seizure(text):
            unclear.append(Seizure(onset, onset + seconds))
        elif not _ENDS & set(_words(text)):
            goes_on = last.end is None and onset - last.onset <= _SAME_SEIZURE_SECONDS
            seizures.append(Seizure(seizures.pop().onset if goes_on else onset, onset + seconds if seconds else None))
        elif last.end is None:
            seizures[-1] = Seizure(last.onset, onset)
        elif not seizures or abs(onset - last.end) > 1:
            unclear.append(Seizure(min(last.end, onset), onset))  # an end without a start
    return seizures, unclear
