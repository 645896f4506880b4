"""Errors that a user can mend. They are shown as their message alone, with no traceback."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches

Key = tuple[str | int, ...]


class UserError(Exception):
    """Says what is wrong, where, and what to do about it."""


class BadValue(UserError):
    """A fault at `key` in some mapping. Whoever knows the mapping's file adds the place."""

    def __init__(self, key: Key, problem: str) -> None:
        super().__init__(problem)
        self.key, self.problem = key, problem


@contextmanager
def under(*key: str | int) -> Iterator[None]:
    """Faults inside this block lie under `key`."""
    try:
        yield
    except BadValue as error:
        raise BadValue((*key, *error.key), error.problem) from None


@contextmanager
def reported() -> Iterator[None]:
    """End the process with one message where the user, or the machine, is at fault."""
    try:
        yield
    except (UserError, OSError) as error:
        print(f"samestep: error: {error}", file=sys.stderr)
        raise SystemExit(2 if isinstance(error, UserError) else 1) from None


def suggest(name: object, known: Iterable[str]) -> str:
    choices = sorted(known)
    if close := get_close_matches(str(name).lower(), choices, n=1):
        return f"Did you mean '{close[0]}'?"
    return f"Use one of: {', '.join(choices)}."
