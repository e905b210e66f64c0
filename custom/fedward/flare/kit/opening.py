"""Opening a closed site: which lines its settings file needs, and where."""

from pathlib import Path
from typing import NamedTuple

import yaml

from fedward.core.files import read_text, write_text
from fedward.core.settings import MOST_BYTES, key_name

_BUDGET = ("unit: patient", "epsilon: 8")
_NO_PRIVACY = "allow_without_privacy: true"
_DECIDING_KEYS = {"unit", "epsilon", "allow_without_privacy"}


class _Place(NamedTuple):
    """Where new keys of the policy go: below a line, counted from 1, and after a heading if the file lacks one."""

    line: int
    indent: int = 2
    needs_heading: bool = False

    def lines(self, *entries: str) -> list[str]:
        heading = ["policy:"] if self.needs_heading else []
        return heading + [" " * self.indent + entry for entry in entries]


def how_to_open(settings_file: Path) -> str:
    """Say what to add to a closed site's settings. The lines to add are printed just as they belong in the file."""
    problem = "This site is closed: it declines every job until you say what may leave."
    place = _find_place(read_text(settings_file, MOST_BYTES))
    if place is None:
        return (
            f"{problem} In {settings_file}, give `policy` either a budget, as `{_BUDGET[0]}` and `{_BUDGET[1]}`, "
            f"or else `{_NO_PRIVACY}`."
        )
    where = "at the end" if place.needs_heading else f"below line {place.line} (`policy:`)"
    return "\n".join(
        [
            f"{problem} In {settings_file}, {where}, add a privacy budget, with its leading spaces:",
            *place.lines(*_BUDGET),
            "Or, to take jobs without differential privacy, whose weights can reveal patients' data, add instead:",
            *place.lines(_NO_PRIVACY),
        ]
    )


def allow_without_privacy(settings_file: Path) -> bool:
    """Add the line that opens a closed site, and return whether the file had a place for it."""
    text = read_text(settings_file, MOST_BYTES)
    place = _find_place(text)
    if place is None:
        return False
    lines = text.splitlines()
    lines[place.line : place.line] = place.lines(_NO_PRIVACY)
    write_text(settings_file, "\n".join(lines) + "\n")
    return True


def _find_place(text: str) -> _Place | None:
    """None where new lines alone would not do: the policy is written inline, or names one of the keys already."""
    root = yaml.compose(text, yaml.BaseLoader)
    if root and (not isinstance(root, yaml.MappingNode) or root.flow_style or root.start_mark.column):
        return None
    sections = {key_name(key.value): (key, value) for key, value in (root.value if root else [])}
    if "policy" not in sections:
        return _Place(len(text.splitlines()), needs_heading=True)
    heading, policy = sections["policy"]
    line = heading.start_mark.line + 1
    if not isinstance(policy, yaml.MappingNode):
        return None if policy.value else _Place(line)
    if policy.flow_style or any(key_name(key.value) in _DECIDING_KEYS for key, _ in policy.value):
        return None
    return _Place(line, policy.start_mark.column)
