"""Runs real backends on many small models and judges their parity, without timing them."""

import json
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from samestep.data.prepare import prepare
from samestep.measure.cell import judge
from samestep.paths import WORKER
from samestep.records import Description, Parity
from samestep.runtime.base import Launch
from samestep.runtime.venv import Venv
from samestep.study.plan import Plan
from samestep.study.study import resolve


@dataclass(frozen=True)
class Trial:
    workload: object
    """An entry of `workloads`."""
    backend: str
    settings: dict = field(default_factory=dict)
    edit: tuple[str, str, str] | None = None
    """A file of the worker, a piece of its text, and the mistake that replaces it."""


@dataclass(frozen=True)
class Outcome:
    parity: Parity | None = None
    worker: Description | None = None
    failed: list | None = None


def cell_of(workload, backend, folder, batch_size=6, **settings):
    """A cell and its task, with its inputs prepared under `folder`."""
    values = {"workloads": [workload], "backends": [{"backend": backend, **settings}]}
    (cell,) = Plan(resolve(values | {"batch_sizes": batch_size})).cells.values()
    inputs = folder / cell.inputs_id
    if not inputs.exists():
        prepare(cell.workload, 0, inputs)
    return cell, replace(cell.task(0), inputs=str(inputs))


def edited_worker(target, edit=None):
    shutil.copytree(WORKER, target)
    if edit:
        name, right, wrong = edit
        text = (target / name).read_text()
        assert right in text, f"{name} no longer has: {right}"
        (target / name).write_text(text.replace(right, wrong))
    return target


def run_trials(trials, folder):
    """The outcome of each trial, by its key."""
    cells = {k: cell_of(t.workload, t.backend, folder, **t.settings) for k, t in trials.items()}
    numbers = {key: f"trial{number}" for number, key in enumerate(trials)}
    orders = {}
    edited_worker(folder / "unedited")
    for key, (cell, task) in cells.items():
        edit = trials[key].edit
        package = edited_worker(folder / numbers[key], edit).name if edit else "unedited"
        orders.setdefault(cell.environment, {})[numbers[key]] = package, asdict(task)
    shutil.copy(Path(__file__).with_name("many_probes.py"), folder)

    def run(environment):
        Venv().ensure(environment)
        (folder / f"{environment.name}.order").write_text(json.dumps(orders[environment]))
        launch = Launch(
            folder, variables={"KERAS_BACKEND": environment.framework, "HOME": str(folder)}
        )
        argv = ["python", "many_probes.py", f"{environment.name}.order"]
        command = Venv().command(environment, argv, launch)
        subprocess.run(command.argv, env=command.variables, cwd=folder, check=True)

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(run, orders))

    outcomes = {}
    for key, (cell, task) in cells.items():
        answer = json.loads((folder / f"{numbers[key]}.json").read_text())
        if "failed" in answer:
            outcomes[key] = Outcome(failed=answer["failed"])
            continue
        worker, probed = Description(**answer["described"]), folder / f"{numbers[key]}.npz"
        outcomes[key] = Outcome(
            judge(cell.workload, task, probed, worker, answer["losses"][0]), worker
        )
    return outcomes
