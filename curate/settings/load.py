"""From recipes and `table.key=value` overrides to checked settings."""

import os
import tomllib
from collections.abc import Iterable, Mapping
from contextlib import suppress
from importlib import resources
from typing import Any, Literal, get_args, get_origin

import pydantic

from .. import storage
from ..errors import InputError, unknown_name
from ..secrets import refuse_secret
from . import Settings

_MODELS = ("encoder.model", "retrain.student", "retrain.teacher", "retrain.language_model", "select.words_model")


def setting_fields() -> dict[str, pydantic.fields.FieldInfo]:
    """Every setting, by `table.key`."""
    return {f"{table}.{key}": field for table, values in Settings() for key, field in type(values).model_fields.items()}


def recipe_names() -> list[str]:
    files = resources.files("curate_pipelines").iterdir()
    return sorted(file.name.removesuffix(".toml") for file in files if file.name.endswith(".toml"))


def read_recipe(recipe: str) -> dict[str, Any]:
    """The values that a shipped recipe or a TOML file sets, by `table.key`."""
    if recipe.lower() in recipe_names():
        data = resources.files("curate_pipelines").joinpath(f"{recipe.lower()}.toml").read_bytes()
    elif os.path.isfile(location := storage.absolute(recipe)):
        data = storage.read_bytes(location)
    elif recipe.lower().endswith(".toml"):
        raise InputError(f"There is no recipe file {recipe}.")
    else:
        raise unknown_name("recipe", recipe, recipe_names())
    try:
        tables = tomllib.loads(data.decode("utf-8-sig"))
    except UnicodeDecodeError as error:
        raise InputError(f"The recipe {recipe} is not UTF-8 text. Save it as UTF-8.") from error
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"The recipe {recipe} is not valid TOML: {error}.") from error
    return _flatten(tables)


def parse_overrides(texts: Iterable[str]) -> dict[str, str]:
    """`--set` arguments, by `table.key`. Values stay text until their setting's type is known."""
    pairs = [text.partition("=") for text in texts]
    for name, equals, _ in pairs:
        if not equals:
            raise InputError(f"--set takes table.key=value, such as select.strategy=mak, not {name!r}.")
    return {name: value.strip() for name, _, value in pairs}


def changed(settings: Settings, *changes: Mapping[str, Any]) -> Settings:
    """`settings` with values replaced by `table.key`; the last of `changes` wins."""
    fields = setting_fields()
    tables = settings.model_dump(exclude_unset=True)
    for given, value in (item for change in changes for item in change.items()):
        refuse_secret(f"{given} {value}")
        name = given.strip().lower().replace("-", "_")
        if name not in fields:
            same_key = [known for known in fields if known.split(".")[1] == name.split(".")[-1]]
            raise unknown_name("setting", given, same_key or fields)
        table, key = name.split(".")
        tables.setdefault(table, {})[key] = _anchored(name, _typed(name, value, fields[name].annotation))
    try:
        return Settings.model_validate(tables)
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"][:2]))
        raise InputError(f"{place} cannot be {first['input']!r}: {first['msg']}.") from None


def _anchored(name: str, value: Any) -> Any:
    """A path made absolute, since a later command or a worker may have another working folder."""
    if name in ("encoder.weights", "scorer.reuse") and isinstance(value, str | os.PathLike):
        return storage.absolute(value)
    if name in _MODELS and isinstance(value, str) and value.startswith("local-dir:"):
        return "local-dir:" + storage.absolute(value.removeprefix("local-dir:"))
    return value


def _flatten(tables: Mapping[str, Any]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for table, content in tables.items():
        if isinstance(content, dict):
            values |= {f"{table}.{key}": value for key, value in content.items()}
        else:
            values[table] = content
    return values


def _typed(name: str, value: Any, annotation: Any) -> Any:
    """A value in the form that its setting takes. Pydantic itself reads numbers and truth values from text."""
    if not isinstance(value, str):
        return value
    if value.startswith(("[", "{", '"', "'")):
        with suppress(tomllib.TOMLDecodeError):
            return _typed(name, tomllib.loads(f"value = {value}")["value"], annotation)
    kinds = [annotation, *get_args(annotation)]
    if value == "" and type(None) in kinds:
        return None
    if listed := next((kind for kind in kinds if get_origin(kind) is list), None):
        return [_typed(name, item.strip(), get_args(listed)[0]) for item in value.split(",")]
    choices = [choice for kind in kinds if get_origin(kind) is Literal for choice in get_args(kind)]
    if choices and value.strip().lower() not in choices:
        raise unknown_name(name, value, choices)
    return value.strip().lower() if choices else value
