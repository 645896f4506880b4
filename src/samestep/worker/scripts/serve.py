"""The life of a script's worker. It surveys the script, audits it, or takes turns."""

from __future__ import annotations

import importlib
import os
import traceback
from pathlib import Path

from .. import forking, machine
from ..channel import Channel
from . import python_changes, scratch
from .audit import Audit
from .probe import Probe
from .running import Crashed, Script
from .survey import Survey
from .task import ScriptTask
from .timing import Timing

LISTENERS: dict[str, type[Survey | Audit | Timing]] = {
    "survey": Survey,
    "audit": Audit,
    "turns": Timing,
}


def main() -> None:
    channel = Channel()
    try:
        order = channel.receive()
        machine.pin(order["cores"])
        task = ScriptTask(**order["task"])
        if order.get("forks"):
            for name in task.modules:
                importlib.import_module(name)
            forking.serve_forks(channel, main)
        _serve(channel, task, order.get("mode", "turns"))
    except Crashed as crash:
        channel.send("failed", status="error", reason=str(crash))
    except Exception as error:
        traceback.print_exc()
        channel.send("failed", status="error", reason=f"{type(error).__name__}: {error}"[:300])
    os._exit(1)


def _serve(channel: Channel, task: ScriptTask, mode: str) -> None:
    root = scratch.enter(Path(task.path).parent, task.beside, task.linked)
    probe = Probe(root, task.changes, mode)
    listener = LISTENERS[mode](channel, probe, task)
    python_changes.apply(probe)
    script = Script(task, probe)
    while True:
        script.run()
        listener.ended()
        scratch.renew(Path(task.path).parent, task.linked)
