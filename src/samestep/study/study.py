"""A study: the config with every name, file and default resolved."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from ..errors import BadValue, suggest, under
from ..files import digest, file_hash
from ..paths import PACKAGE
from ..records import FORMAT_VERSION, Record
from . import workload as workloads
from .backends import BACKENDS
from .config import BackendEntry, Config, Settings
from .environments import Environment, environment
from .workload import Workload

_TURNS = "measure/process.py", "measure/turns.py", "analysis/noise.py"
_JUDGES = "analysis/warmup.py", "analysis/parity.py", "analysis/kernels.py"
SHARED_SOURCES = {
    "inputs": ("data/*.py", "analysis/reference.py", "analysis/optimizers.py"),
    "cell": ("worker/*.py", "measure/cell.py", *_TURNS, *_JUDGES),
    "gpu": ("measure/telemetry.py",),
    "head_to_head": ("measure/head_to_head.py",),
    "report": ("report/**/*.py", "report/templates/*", "analysis/*.py"),
}


class Site(Record):
    """Where a study runs. On a cluster this is the same for every node."""

    runtime: str = "venv"
    base: str = ""
    """The base image, or for a venv the version of Python."""
    machine: str = ""
    gpu: str = ""
    no_gpu: str = ""
    """Why GPU cells are skipped. On a cluster both are empty: only the job can tell."""


class Study(Record):
    format_version: int = FORMAT_VERSION
    config: Config
    workloads: tuple[Workload, ...]
    backends: dict[str, BackendEntry]
    baseline: str
    environments: dict[str, Environment]
    """By `framework/device`."""
    sources: dict[str, str]
    """Hashes of the code that each kind of job, and each backend, depends on."""
    site: Site = Site()
    cut_short: tuple[str, ...] = ()
    """Fingerprints of cells that ran into a time or memory limit other than today's."""

    @property
    def limits(self) -> str:
        return digest(self.config.timeout_seconds, self.config.memory_limit_mb)


def resolve(values: Mapping[str, Any], folders: Sequence[Path] = ()) -> Study:
    config = Config.parse(dict(values))
    loaded = []
    for index, entry in enumerate(config.workloads):
        with under("workloads", index):
            loaded.append(workloads.load(entry, folders))
    _refuse_twins("workloads", (workload.name for workload in loaded))
    names = [entry.name or entry.backend for entry in config.backends]
    _refuse_twins("backends", names)
    backends = {n: _complete(e, config) for n, e in zip(names, config.backends, strict=True)}
    with under("locks"):
        locks = workloads.find_file(config.locks, [Path(), *folders]) if config.locks else None
    frameworks = sorted({BACKENDS[entry.backend].framework for entry in config.backends})
    patterns = SHARED_SOURCES | {
        name: tuple(f"worker/backends/{pattern}" for pattern in backend.sources)
        for name, backend in BACKENDS.items()
    }
    return Study(
        config=config,
        workloads=tuple(loaded),
        backends=backends,
        baseline=_baseline(config.baseline, names),
        environments={
            f"{framework}/{device}": environment(framework, device, locks)
            for framework in frameworks
            for device in config.devices
        },
        sources={name: _source_hash(files) for name, files in patterns.items()},
    )


def _complete(entry: BackendEntry, config: Config) -> BackendEntry:
    """An entry's own settings come first, then the study's, then the backend's defaults."""
    settings = {
        key: getattr(entry if key in entry.model_fields_set else config, key)
        for key in Settings.model_fields
    }
    for key in ("compile", "loop"):
        if settings[key] == "auto":
            settings[key] = getattr(BACKENDS[entry.backend], key)
    return entry.model_copy(update=settings)


def _baseline(written: str | None, names: list[str]) -> str:
    if written is None or written in names:
        return written or names[0]
    try:
        if (name := BackendEntry.parse(written).backend) in names:
            return name
    except BadValue:
        pass
    raise BadValue(("baseline",), f"'{written}' is not in `backends`. {suggest(written, names)}")


def _refuse_twins(key: str, names: Iterable[str]) -> None:
    seen = set()
    for index, name in enumerate(names):
        if name in seen:
            raise BadValue((key, index), f"'{name}' stands twice. Give each entry its own `name`.")
        seen.add(name)


def _source_hash(patterns: Iterable[str]) -> str:
    return digest([file_hash(path) for one in patterns for path in sorted(PACKAGE.glob(one))])
