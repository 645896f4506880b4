"""The copy of a script's folder that it runs in.

Large files and folders are links to the user's. Writing to one first replaces it with a copy.
"""

from __future__ import annotations

import builtins
import functools
import io
import os
import pathlib
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

LARGE_FILE, LARGE_FOLDER, ALL_COPIES = 2**22, 2000, 2**26
"""Bytes of one file, entries in one folder, and bytes in all."""
NOT_ENTERED = {".git", ".venv", "venv", "__pycache__", "node_modules", ".snakemake"}
_WRITES = os.O_WRONLY | os.O_RDWR | os.O_TRUNC
_tops: dict[str, str] = {}
"""By each folder that is protected, the copy that takes its writes."""


def enter(folder: Path, beside: list[str], linked: list[str]) -> str:
    """Make the copy, and work in it."""
    top = Path(tempfile.mkdtemp(prefix="scratch-", dir=os.getcwd()))
    root = top / (folder.name or "root")
    _fill(root, folder, linked)
    for name in beside:
        (top / name).symlink_to(folder.parent / name)
    _tops.update({str(top): str(top), str(folder): str(root)})
    _guard()
    os.chdir(root)
    return str(root)


def renew(folder: Path, linked: list[str]) -> None:
    """For a script that is run again, and would find its own checkpoints."""
    root = Path(_tops[str(folder)])
    shutil.rmtree(root)
    _fill(root, folder, linked)


def _fill(root: Path, folder: Path, linked: list[str]) -> None:
    _mirror(folder, root, root.parents[1])
    for path in map(Path, linked):
        (root / path.name).symlink_to(path)


def _mirror(folder: Path, root: Path, worker: Path) -> None:
    """Breadth first, so that what is nearest to the script is surely copied."""
    waiting, bytes_left, entries_left = [(folder, root)], ALL_COPIES, LARGE_FOLDER
    for source, target in waiting:
        try:
            entries = list(os.scandir(source))
        except OSError:
            continue
        code = any(entry.name.endswith(".py") for entry in entries)
        if source != folder and len(entries) > entries_left + LARGE_FOLDER * code:
            target.symlink_to(source)
            continue
        entries_left -= len(entries)
        target.mkdir()
        for entry in entries:
            path, copy = Path(entry.path), target / entry.name
            if path == worker or entry.name == "__pycache__":
                continue
            if entry.is_dir(follow_symlinks=False) and entry.name not in NOT_ENTERED:
                waiting.append((path, copy))
                continue
            size = entry.stat().st_size if entry.is_file() else None
            small = size is not None and (
                size <= min(LARGE_FILE, bytes_left) or path.suffix == ".py"
            )
            if small and os.access(path, os.R_OK):
                bytes_left -= size or 0
                shutil.copy(path, copy)
            else:
                copy.symlink_to(path)


def own(path: Any, keep: bool = True) -> Any:
    """A path that can be written without touching the user's files. `keep` keeps its content."""
    if not isinstance(path, str | os.PathLike):
        return path
    whole = os.path.abspath(os.fsdecode(path))
    top = next((one for one in _tops if whole.startswith(one + os.sep)), None)
    if top is None:
        return path
    at = _tops[top]
    parts = whole[len(top) + 1 :].split(os.sep)
    for depth, part in enumerate(parts, 1):
        at = os.path.join(at, part)
        if os.path.islink(at) and not (real := os.path.realpath(at)).startswith(_copy_top()):
            _unlink(at)
            if os.path.isdir(real):
                _mkdir(at)
                for name in os.listdir(real):
                    os.symlink(os.path.join(real, name), os.path.join(at, name))
            elif os.path.exists(real) and (keep or depth < len(parts)):
                with _open(real, "rb") as source, _open(at, "wb") as copy:
                    shutil.copyfileobj(source, copy)
    return path if _tops[top] == top else at


def _copy_top() -> str:
    return next(iter(_tops)) + os.sep


def _entry(path: Any) -> Any:
    """The same for a name that is removed, made or renamed, whose content doesn't matter."""
    if not isinstance(path, str | os.PathLike):
        return path
    folder, name = os.path.split(os.path.abspath(os.fsdecode(path)))
    made = own(os.path.join(folder, "\x01"), keep=False)
    return os.path.join(os.path.dirname(made), name)


_open, _mkdir, _unlink = io.open, os.mkdir, os.unlink


def guarded(function: Callable[..., Any], position: int, name: str) -> Callable[..., Any]:
    """A library's function that writes, from native code, to the path in one of its arguments."""

    @functools.wraps(function)
    def writing(*arguments: Any, **options: Any) -> Any:
        given = list(arguments)
        if position < len(given):
            given[position] = own(given[position])
        elif name in options:
            options[name] = own(options[name])
        return function(*given, **options)

    return writing


def _guard() -> None:
    def open_file(file: Any, mode: str = "r", *more: Any, **options: Any) -> Any:
        writes = set(mode) & set("wax+")
        return _open(own(file, "w" not in mode) if writes else file, mode, *more, **options)

    def open_descriptor(path: Any, flags: int, *more: Any, **options: Any) -> int:
        if flags & _WRITES and options.get("dir_fd") is None:
            path = own(path, not flags & os.O_TRUNC)
        return descriptor(path, flags, *more, **options)

    def on_entries(function: Callable[..., Any], count: int) -> Callable[..., Any]:
        def changing(*paths: Any, **options: Any) -> Any:
            if any(key.endswith("dir_fd") and value is not None for key, value in options.items()):
                return function(*paths, **options)
            return function(*map(_entry, paths[:count]), *paths[count:], **options)

        return changing

    descriptor = os.open
    for module in (builtins, io):
        setattr(module, "open", open_file)  # noqa: B010
    os.open = open_descriptor
    for name in ("remove", "unlink", "rmdir", "mkdir", "rename", "replace"):
        setattr(os, name, on_entries(getattr(os, name), 1 + (name in ("rename", "replace"))))
    os.truncate = guarded(os.truncate, 0, "path")
    shutil.rmtree = guarded(shutil.rmtree, 0, "path")  # type: ignore[assignment]
    if accessor := getattr(
        pathlib, "_normal_accessor", None
    ):  # Python 3.10 has bound the old ones.
        accessor.open = open_file
        for name in ("unlink", "rmdir", "mkdir", "rename", "replace"):
            setattr(accessor, name, getattr(os, name))
