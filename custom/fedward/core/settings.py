"""Reading settings from YAML and the command line, with errors that name the key."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, TypeVar, get_args

import yaml
from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError, model_validator

from fedward.core.errors import UserError, suggestion
from fedward.core.files import read_text

MOST_BYTES = 2**20
MOST_DEPTH = 16
THOUSANDS_OR_DECIMAL = r"^[-+]?[1-9]\d{0,2},\d{3}$"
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
        return {
            key: _with_decimal_point(key, value) if _holds_floats(cls.model_fields[key].annotation) else value
            for key, value in zip(keys, values.values(), strict=True)
        }


def _holds_floats(annotation: object) -> bool:
    return annotation is float or any(map(_holds_floats, get_args(annotation)))


def _with_decimal_point(key: str, value: object) -> object:
    if isinstance(value, list):
        return [_with_decimal_point(key, own) for own in value]
    if not (isinstance(value, str) and re.fullmatch(r"[-+]?\d+,\d+(e[-+]?\d+)?", value.strip(), re.IGNORECASE)):
        return value
    if re.fullmatch(THOUSANDS_OR_DECIMAL, value.strip()):
        raise ValueError(f"{key}: '{value}' is ambiguous. Write it with a decimal point and no thousands separator")
    return value.replace(",", ".")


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


def split_paths(pairs: Iterable[str], option: str) -> dict[str, Path]:
    """NAME=DATA, where either may hold an equals sign: the name ends at the first one that data follows."""
    found: dict[str, Path] = {}
    for pair in pairs:
        halves = [(pair[: sign.start()], pair[sign.end() :]) for sign in re.finditer("=", pair)]
        cuts = [
            (name.strip(), Path(path.strip()).expanduser()) for name, path in halves if name.strip() and path.strip()
        ]
        if not cuts:
            raise UserError(f"{option} takes NAME=DATA, not '{pair}'.")
        name, path = next((cut for cut in cuts if cut[1].exists()), cuts[0])
        if found.setdefault(name, path) is not path:
            raise UserError(f"{option} names '{name}' twice.")
    return found


def parse_overrides(pairs: Iterable[str]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for pair in pairs:
        key, equals, value = (part.strip() for part in pair.partition("="))
        if not (key and equals and value):
            raise UserError(f"--set takes KEY=VALUE, not '{pair}'.")
        if key_name(key) in found:
            raise UserError(f"--set names '{key}' twice.")
        found[key_name(key)] = load_yaml(value, f"--set {key}")
    return found
