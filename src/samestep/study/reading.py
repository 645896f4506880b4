"""Reads YAML files, and finds the file and the line of a faulty key."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml

from ..errors import BadValue, Key, UserError
from ..paths import SHIPPED


def read_mapping(path: Path) -> dict[str, Any]:
    try:
        content = path.read_bytes()
        _refuse_repeated_keys(path, yaml.compose(content, yaml.SafeLoader), set())
        value = yaml.safe_load(content)
    except OSError as error:
        raise UserError(f"{path}: {error.strerror}. Check the path.") from None
    except yaml.MarkedYAMLError as error:
        line = f":{error.problem_mark.line + 1}" if error.problem_mark else ""
        raise UserError(f"{path}{line}: {error.problem}. Mend the YAML there.") from None
    except (yaml.YAMLError, ValueError) as error:
        problem = str(error).splitlines()[0]
        raise UserError(f"{path}: {problem}. Save it as YAML text in UTF-8.") from None
    if not isinstance(value, dict | None):
        raise UserError(f"{path}: expected lines of the form `key: value`.")
    return value or {}


def read_config(
    files: Sequence[Path], overrides: Mapping[str, Any]
) -> tuple[list[Path], dict[str, Any]]:
    """Lay `files`, then `overrides`, over the folder's config.yaml or else the shipped one."""
    own = Path("config.yaml")
    files = [own if own.exists() else SHIPPED / "config.yaml", *files]
    values: dict[str, Any] = {}
    for layer in [*map(read_mapping, files), overrides]:
        for key, value in layer.items():
            both = isinstance(value, dict) and isinstance(values.get(key), dict)
            values[key] = values[key] | value if both else value
    return files, values


@contextmanager
def blaming(files: Sequence[Path], overridden: Sequence[str] = ()) -> Iterator[None]:
    """Name the place of a `BadValue`. Later files, then `--config`, override earlier ones."""
    try:
        yield
    except BadValue as error:
        key = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in error.key)
        on_command_line = error.key and error.key[0] in overridden
        place = "--config" if on_command_line else _place(files, error.key)
        parts = place, key.removeprefix("."), error.problem
        raise UserError(": ".join(part for part in parts if part)) from None


def _place(files: Sequence[Path], key: Key) -> str:
    best = str(files[-1]) if files else ""
    for path in files:
        node = yaml.compose(path.read_bytes(), yaml.SafeLoader)
        for part in key:
            if (found := _child(node, part)) is None:
                break
            mark, node = found
            best = f"{path}:{mark.start_mark.line + 1}"
    return best


def _child(node: yaml.Node | None, part: str | int) -> tuple[yaml.Node, yaml.Node] | None:
    if isinstance(node, yaml.MappingNode):
        return next(((name, value) for name, value in node.value if name.value == part), None)
    if isinstance(node, yaml.SequenceNode) and isinstance(part, int) and part < len(node.value):
        return node.value[part], node.value[part]
    return None


def _refuse_repeated_keys(path: Path, node: yaml.Node | None, visited: set[int]) -> None:
    if not isinstance(node, yaml.CollectionNode) or id(node) in visited:
        return
    visited.add(id(node))
    children = node.value
    if isinstance(node, yaml.MappingNode):
        children, names = [value for _, value in node.value], set()
        for name, _ in node.value:
            if str(name.value) in names:
                line = name.start_mark.line + 1
                raise UserError(f"{path}:{line}: {name.value}: the key is repeated. Keep one.")
            names.add(str(name.value))
    for child in children:
        _refuse_repeated_keys(path, child, visited)
