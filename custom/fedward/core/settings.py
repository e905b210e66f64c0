"""Reading settings from YAML and the command line, with errors that name the key."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import yaml
from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError, model_validator

from fedward.core.errors import UserError, suggestion
from fedward.core.files import read_text

MOST_BYTES = 2**20
MOST_DEPTH = 16
AnyCase = BeforeValidator(lambda value: value.strip().lower() if isinstance(value, str) else value)


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, str_strip_whitespace=True)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, values: Any) -> Any:
        if not isinstance(values, Mapping):
            return values
        keys = [key_name(key) for key in values]
        for key in keys:
            if key not in cls.model_fields:
                raise ValueError(f"unknown key '{key}'. {suggestion(key, cls.model_fields)}")
            if keys.count(key) > 1:
                raise ValueError(f"'{key}' is given twice")
        return dict(zip(keys, values.values(), strict=True))


SettingsType = TypeVar("SettingsType", bound=BaseModel)


def key_name(key: object) -> str:
    return str(key).strip().lower().replace("-", "_")


def parse(kind: type[SettingsType], values: object, where: object) -> SettingsType:
    try:
        return kind.model_validate(values)
    except ValidationError as error:
        raise UserError(f"{where}: {' '.join(map(_describe, error.errors()))}") from error


def _describe(problem: Mapping[str, Any]) -> str:
    key = ".".join(map(str, problem["loc"]))
    text = problem["msg"].removeprefix("Value error, ")
    if problem["type"] not in ("value_error", "missing"):
        text += f", not {problem['input']!r:.60}"
    return (f"{key}: {text}" if key else text) + ("" if text[-1] in ".?" else ".")


class _TextLoader(yaml.BaseLoader):
    """Leaves scalars as text for pydantic to convert, so that the id 007 is not 7 and the site `no` is not False."""

    def construct_scalar(self, node: Any) -> Any:
        return None if node.style is None and node.value.lower() in ("", "~", "null") else node.value

    def construct_mapping(self, node: Any, deep: bool = False) -> dict[Any, Any]:
        mapping = super().construct_mapping(node, deep)
        if len(mapping) < len(node.value):
            keys = [key.value for key, _ in node.value]
            twice = next((key for index, key in enumerate(keys) if key in keys[:index]), "null")
            raise yaml.MarkedYAMLError(problem=f"'{twice}' is given twice", problem_mark=node.start_mark)
        return mapping


def load_yaml(text: str, where: object) -> Any:
    try:
        _check_shape(text, where)
        return yaml.load(text, _TextLoader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise UserError(f"{where}{line} is not valid YAML: {error.problem}.") from error
    except yaml.YAMLError as error:
        raise UserError(f"{where} is not valid YAML: {str(error).splitlines()[0]}.") from error


def _check_shape(text: str, where: object) -> None:
    depth = 0
    for event in yaml.parse(text, _TextLoader):
        depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
        if depth > MOST_DEPTH:
            raise UserError(f"{where} is nested deeper than the limit of {MOST_DEPTH} levels.")
        if isinstance(event, yaml.AliasEvent):
            raise UserError(f"{where} uses the YAML alias *{event.anchor}. Write the value out.")


def read_yaml(path: Path) -> dict[str, Any]:
    values = load_yaml(read_text(path, MOST_BYTES), path) or {}
    if not isinstance(values, dict):
        raise UserError(f"{path} must hold lines of the form 'key: value'.")
    return values


def split_pairs(pairs: Iterable[str], option: str, form: str) -> dict[str, str]:
    """The values of a repeated option such as --site NAME=DATA."""
    found: dict[str, str] = {}
    for pair in pairs:
        key, equals, value = (part.strip() for part in pair.partition("="))
        if not (key and equals and value):
            raise UserError(f"{option} takes {form}, not '{pair}'.")
        if key in found:
            raise UserError(f"{option} names '{key}' twice.")
        found[key] = value
    return found


def parse_overrides(pairs: Iterable[str]) -> dict[str, Any]:
    texts = split_pairs(pairs, "--set", "KEY=VALUE")
    return {key_name(key): load_yaml(text, f"--set {key}") for key, text in texts.items()}
