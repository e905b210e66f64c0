"""Which release of fedward made a kit."""

import json
from importlib.metadata import version
from pathlib import Path

FILE_NAME = "fedward.json"


def kit_version(kit: Path) -> str:
    return str(json.loads((kit / "startup" / FILE_NAME).read_text())["version"])


def is_from_earlier_release(kit: Path) -> bool:
    return _release(kit_version(kit)) < _release(version("fedward"))


def is_from_later_release(kit: Path) -> bool:
    return _release(kit_version(kit)) > _release(version("fedward"))


def _release(full_version: str) -> tuple[int, ...]:
    return tuple(int(number) for number in full_version.split(".")[:2])
