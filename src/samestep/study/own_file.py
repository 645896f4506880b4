"""Reads what a .py workload says of itself. None of its code runs on the host."""

from __future__ import annotations

import ast
from pathlib import Path
from typing import Any

from ..errors import UserError
from .reading import limited_bytes

LIBRARIES = "torch", "keras", "jax"


def read(path: Path) -> tuple[dict[str, Any], int, list[str]]:
    """Its `WORKLOAD`, the line of that, and the libraries that it has a model for."""
    try:
        tree = ast.parse(limited_bytes(path))
    except (SyntaxError, ValueError) as error:
        line, problem = getattr(error, "lineno", 1), getattr(error, "msg", error)
        raise UserError(f"{path}:{line}: {problem}. Mend the Python there.") from None
    defined = {node.name for node in tree.body if isinstance(node, ast.FunctionDef)}
    if not (libraries := [name for name in LIBRARIES if f"{name}_model" in defined]):
        raise UserError(
            f"{path}: it has no torch_model(), keras_model() or jax_model(). Define one. "
            "For a script that trains by itself, use `samestep why`."
        )
    example = 'WORKLOAD = {"input": [28, 28, 1], "loss": "cross_entropy"}'
    for node in tree.body:
        if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == "WORKLOAD":
            try:
                return dict(ast.literal_eval(node.value)), node.lineno, libraries
            except (ValueError, TypeError):
                problem = f"WORKLOAD may hold only plain values. Write it as {example}"
                raise UserError(f"{path}:{node.lineno}: {problem}") from None
    raise UserError(f"{path}: WORKLOAD is missing. Add a line such as {example}")
