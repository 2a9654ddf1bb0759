"""YAML files read into pydantic models, with errors that name the line or the key."""

import difflib
import re
from collections.abc import Hashable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, TypeVar

import yaml
from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    ValidationError,
    ValidationInfo,
    model_validator,
)

from .files import PathLike, existing_file, expand

ModelType = TypeVar("ModelType", bound=BaseModel)
MAX_BYTES = 2**22


def suggest(name: str, known: Iterable[str]) -> str:
    """Words that point from a misspelt ``name`` to the closest of ``known``, or list them."""
    by_case = {candidate.lower(): candidate for candidate in known}
    close = difflib.get_close_matches(name.lower(), by_case, n=1)
    if close:
        return f"did you mean {by_case[close[0]]!r}?"
    names = list(by_case.values())
    return "choose from " + ", ".join(names[:40]) + (", ..." if len(names) > 40 else "")


@contextmanager
def section(key: str) -> Iterator[None]:
    """Name the setting ``key`` in a fault that the block raises."""
    try:
        yield
    except FileNotFoundError as error:
        raise FileNotFoundError(f"{key}: {error}") from None
    except (ValueError, TypeError, KeyError) as error:
        raise ValueError(f"{key}: {error}") from error


class StrictModel(BaseModel):
    """A configuration section that refuses keys it does not know."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, data: Any) -> Any:
        if isinstance(data, dict):
            known = [field.alias or name for name, field in cls.model_fields.items()]
            unknown = [str(key) for key in data if key not in known]
            if unknown:
                raise ValueError(
                    "; ".join(f"unknown key {key!r} ({suggest(key, known)})" for key in unknown)
                )
        return data


def _resolve(path: Path, info: ValidationInfo) -> Path:
    path = expand(path)
    folder = (info.context or {}).get("folder")
    return path if folder is None or str(path).startswith("$") else folder / path


#: A path in a configuration. A relative one starts at the folder of the configuration file.
ConfigPath = Annotated[Path, AfterValidator(_resolve)]


class _Loader(yaml.SafeLoader):
    """PyYAML keeps the last of two equal keys, and reads 1e5 as text and 010 as eight."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        lines: dict[str, int] = {}
        for key, _ in node.value:
            if not isinstance(key, yaml.ScalarNode):
                continue
            if key.value in lines:
                problem = f"the key {key.value!r} is already set in line {lines[key.value]}"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
            lines[key.value] = key.start_mark.line + 1
        return super().construct_mapping(node, deep)

    def construct_decimal(self, node: yaml.ScalarNode) -> int | str:
        if re.fullmatch(r"[-+]?\d+", node.value):
            return int(node.value)
        return node.value if ":" in node.value else self.construct_yaml_int(node)


_Loader.add_constructor("tag:yaml.org,2002:int", _Loader.construct_decimal)
_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float",
    re.compile(r"[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+$"),
    list("-+0123456789."),
)


def parse_yaml(text: str | bytes, source: PathLike = "the configuration") -> dict[str, Any]:
    """The mapping that ``text`` holds. ``source`` names it in errors."""
    try:
        data = yaml.load(text, Loader=_Loader)
    except yaml.MarkedYAMLError as error:
        problem = str(error.problem)
        if "'\\t'" in problem:
            problem = "YAML does not allow a tab here; use spaces"
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise ValueError(f"{source}{line}: {problem}") from error
    except yaml.YAMLError as error:
        raise ValueError(f"{source} is not YAML text in UTF-8: {error}") from error
    if data is None:
        raise ValueError(f"{source} is empty")
    if not isinstance(data, dict):
        raise ValueError(f"{source} must hold 'key: value' lines, not a {type(data).__name__}")
    return data


def read_yaml(path: PathLike) -> dict[str, Any]:
    """The mapping in a YAML file."""
    path = existing_file(path)
    if path.stat().st_size > MAX_BYTES:
        raise ValueError(f"{path} is larger than the 4 MiB that a YAML configuration may have")
    return parse_yaml(path.read_bytes(), path)


def validate(model: type[ModelType], data: Any, source: PathLike | None = None) -> ModelType:
    """``data`` as a ``model``. ``source`` is the file that it came from, if any."""
    context = {} if source is None else {"folder": expand(source).parent}
    try:
        return model.model_validate(data, context=context)
    except ValidationError as error:
        faults = "".join(f"\n  {_describe(fault)}" for fault in error.errors())
        raise ValueError(f"{source or 'The configuration'} is not valid:{faults}") from None


def _describe(fault: Any) -> str:
    key = ".".join(str(part) for part in fault["loc"])
    if fault["type"] == "missing":
        return f"{key}: this key is required"
    if fault["type"] == "value_error":
        message = str(fault["ctx"]["error"])
    else:
        message = f"{fault['msg']}, not {fault['input']!r}"
    return f"{key}: {message}" if key else message
