"""Changes that need no framework: the allocator, the collector, variables and tracing."""

from __future__ import annotations

import ctypes
import gc
import os
import sys
import tracemalloc
from typing import Any

from .probe import Function, Probe

KEEP_MEMORY = {-4: 0, -1: 2**31 - 1, -2: 2**28}
"""glibc's M_MMAP_MAX, M_TRIM_THRESHOLD and M_TOP_PAD."""


def apply(probe: Probe) -> None:
    if "allocator" in probe.changes:
        for option, value in KEEP_MEMORY.items():
            ctypes.CDLL(None).mallopt(option, value)
    probe.switch("collect", gc, "collect")
    probe.switch("tracing", tracemalloc, "start")
    probe.switch("tracing", sys, "settrace", "setprofile")
    probe.switch("threads", os, "sched_setaffinity")
    held = {name for change in probe.changes.values() for name in change.get("variables", ())}

    def setting(put: Function) -> Function:
        def put_unless_held(environment: Any, name: str, value: str) -> None:
            probe.mark(f"${name}")
            if name not in held:
                put(environment, name, value)

        return put_unless_held

    if held or probe.surveying:
        probe.patch(type(os.environ), "__setitem__", setting)
