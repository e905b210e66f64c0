"""Seizures among the annotations inside a recording."""

import re
from collections.abc import Sequence

from fedward.tasks.seizure.listings import Seizure
from fedward.tasks.seizure.survey import Annotation

_MENTION = re.compile(r"\b(seiz\w*|sz|ictal)\b")
_PLAIN = {"seizure", "seiz", "sz", "ictal", "eeg", "comment", "clinical", "electrographic", "focal", "generalized"}
_STARTS, _ENDS = {"start", "starts", "onset", "begin", "begins", "on"}, {"end", "ends", "offset", "stop", "off"}


def annotated_seizures(annotations: Sequence[Annotation]) -> tuple[list[Seizure], list[Seizure]]:
    """The seizures, and the moments where a note such as 'possible seizure?' leaves it open."""
    seizures: list[Seizure] = []
    unclear = []
    for onset, seconds, text in sorted(annotations):
        words = re.findall(r"[a-z]+|\?", text.lower())
        if not _MENTION.search(" ".join(words)):
            continue
        is_open = bool(seizures) and seizures[-1].end is None
        if not (set(words) <= _PLAIN | _STARTS | _ENDS or text.lower().startswith("sz_")):
            unclear.append(Seizure(onset, onset + seconds))
        elif not _ENDS & set(words):
            seizures.append(Seizure(onset, onset + seconds if seconds else None))
        elif is_open:
            seizures[-1] = Seizure(seizures[-1].onset, onset)
        elif not seizures or abs(onset - (seizures[-1].end or 0)) > 1:
            unclear.append(Seizure(seizures[-1].end or 0 if seizures else 0, onset))  # an end without a start
    return seizures, unclear
