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
from .config import BackendEntry, Config, WorkloadEntry
from .environments import Environment, environment
from .settings import Settings
from .workload import Workload

_TURNS = "measure/process.py", "measure/turns.py", "analysis/noise.py"
_JUDGES = "analysis/warmup.py", "analysis/parity.py", "analysis/kernels.py"
_MATCH = "measure/head_to_head.py", "measure/siblings.py"
_RATIOS = "analysis/rounds.py", "analysis/statistics.py"
SHARED_SOURCES = {
    "inputs": ("data/*.py", "analysis/reference.py", "analysis/optimizers.py"),
    "cell": (
        "worker/*.py",
        "measure/cell.py",
        "study/cell.py",
        "study/backends.py",
        *_TURNS,
        *_JUDGES,
    ),
    "gpu": ("measure/telemetry.py",),
    "head_to_head": ("measure/head_to_head.py",),
    "choice": ("analysis/gaps.py", *_RATIOS),
    "explanation": (
        *_MATCH,
        *_RATIOS,
        "measure/explain.py",
        "analysis/attribution.py",
        "study/experiments/*.py",
    ),
    "training": ("measure/training.py",),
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
    written: dict[str, Any]
    """The keys that the user gave."""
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

    def _workload_entry(self, workload: str) -> WorkloadEntry:
        return self.config.workloads[[one.name for one in self.workloads].index(workload)]

    def backends_of(self, workload: str) -> list[str]:
        return list(dict.fromkeys(self._workload_entry(workload).backends or self.backends))

    def baseline_of(self, workload: str) -> str:
        return (self._workload_entry(workload).backends or (self.baseline,))[0]

    def entry(self, workload: str, name: str, more: Mapping[str, Any] = {}) -> BackendEntry:
        """A backend's entry as it runs on a workload, with `more` settings laid over it."""
        written = self.config.backends[list(self.backends).index(name)]
        layers = self.config.settings, self._workload_entry(workload).settings, written.settings
        return _complete(written, *layers, more)


def resolve(values: Mapping[str, Any], folders: Sequence[Path] = ()) -> Study:
    config = Config.parse(dict(values))
    loaded = []
    for index, entry in enumerate(config.workloads):
        with under("workloads", index):
            loaded.append(workloads.load(entry, folders))
    _refuse_twins("workloads", (workload.name for workload in loaded))
    names = [entry.name or entry.backend for entry in config.backends]
    _refuse_twins("backends", names)
    _refuse_twins("chapters", (chapter.title for chapter in config.chapters), "title")
    backends = {
        name: _complete(entry, config.settings, entry.settings)
        for name, entry in zip(names, config.backends, strict=True)
    }
    _check_references(config, loaded, names)
    with under("locks"):
        locks = workloads.find_file(config.locks, [Path(), *folders]) if config.locks else None
    frameworks = sorted({BACKENDS[entry.backend].framework for entry in config.backends})
    patterns = SHARED_SOURCES | {
        name: tuple(f"worker/backends/{pattern}" for pattern in backend.sources)
        for name, backend in BACKENDS.items()
    }
    return Study(
        config=config,
        written=config.model_dump(mode="json", exclude_unset=True),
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


def _complete(entry: BackendEntry, *layers: Mapping[str, Any]) -> BackendEntry:
    """Later layers of settings come first, and the backend's defaults last."""
    settings = dict(Settings())
    for layer in layers:
        settings |= layer
    for key in ("compile", "loop"):
        if settings[key] == "auto":
            settings[key] = getattr(BACKENDS[entry.backend], key)
    return entry.model_copy(update=settings)


def _check_references(config: Config, loaded: Sequence[Workload], backends: list[str]) -> None:
    known = {"backends": backends, "workloads": [workload.name for workload in loaded]}

    def check(name: str | None, kind: str, *key: str | int) -> None:
        if name is not None and name not in known[kind]:
            raise BadValue(key, f"'{name}' is not in `{kind}`. {suggest(name, known[kind])}")

    for index, (entry, workload) in enumerate(zip(config.workloads, loaded, strict=True)):
        for place, name in enumerate(entry.backends or ()):
            check(name, "backends", "workloads", index, "backends", place)
        if entry.target and entry.target.accuracy and "cross_entropy" not in workload.loss:
            problem = f"{workload.name} is no classifier. Give a `loss`."
            raise BadValue(("workloads", index, "target"), problem)
    for index, chapter in enumerate(config.chapters):
        check(chapter.workload, "workloads", "chapters", index, "workload")
        for place, claim in enumerate(chapter.claims):
            for side in ("of", "over"):
                if choice := getattr(claim, side):
                    key: tuple[str | int, ...] = "chapters", index, "claims", place, side
                    check(choice.backend, "backends", *key)
                    check(choice.workload, "workloads", *key, "workload")


def _baseline(written: str | None, names: list[str]) -> str:
    if written is None or written in names:
        return written or names[0]
    try:
        if (name := BackendEntry.parse(written).backend) in names:
            return name
    except BadValue:
        pass
    raise BadValue(("baseline",), f"'{written}' is not in `backends`. {suggest(written, names)}")


def _refuse_twins(key: str, names: Iterable[str], field: str = "name") -> None:
    seen = set()
    for index, name in enumerate(names):
        if name in seen:
            problem = f"'{name}' stands twice. Give each entry its own `{field}`."
            raise BadValue((key, index), problem)
        seen.add(name)


def _source_hash(patterns: Iterable[str]) -> str:
    return digest([file_hash(path) for one in patterns for path in sorted(PACKAGE.glob(one))])
