"""The `samestep` command. It schedules nothing itself, and imports late so that it starts fast."""

from __future__ import annotations

import os
import shutil
import sys
from pathlib import Path
from typing import Annotated

import typer

from . import __version__
from .errors import UserError, reported, suggest
from .paths import RAW, SHIPPED

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
PASS_ON = {"allow_extra_args": True, "ignore_unknown_options": True}
Directory = Annotated[Path, typer.Option("--directory", "-d", help="The study's folder.")]
ConfigFile = Annotated[Path | None, typer.Option(help="A config to lay over config.yaml.")]


def _version(asked: bool) -> None:
    if asked:
        print(f"samestep {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_version, help="Show it.")] = False,
) -> None:
    """Measure how much slower a model trains here than there, for the same work."""


@app.command()
def init() -> None:
    """Write a config.yaml to start from into this folder."""
    if Path("config.yaml").exists():
        raise UserError("config.yaml exists already. Edit it, or move it away first.")
    shutil.copyfile(SHIPPED / "config.yaml", "config.yaml")
    print("Wrote config.yaml. Edit it, then: samestep run")


@app.command(context_settings=PASS_ON)
def run(context: typer.Context) -> None:
    """Run the study in this folder. Further flags go to Snakemake; `--profile slurm` submits."""
    flags = list(context.args)
    for index, flag in enumerate(flags[:-1]):
        if (flag, flags[index + 1]) == ("--profile", "slurm") and not Path("slurm").is_dir():
            flags[index + 1] = str(SHIPPED / "workflow/profiles/slurm")
    argv = [sys.executable, "-m", "snakemake", "--quiet", "rules", "host", "progress"]
    if not any(flag.startswith(("--profile", "--executor", "--jobs", "-j")) for flag in flags):
        argv += ["--cores", "all"]
    os.execv(sys.executable, [*argv, "--snakefile", str(SHIPPED / "Snakefile"), *flags])


@app.command()
def retry(directory: Directory = Path()) -> None:
    """Forget failed measurements, so that the next run takes them again."""
    from .records import CellRecord, ExplanationRecord, HeadToHeadRecord, TrainingRecord

    raw = directory / RAW
    if not raw.is_dir():
        raise UserError(f"{raw} doesn't exist. Name the study's folder with --directory.")
    failed = [p for p in raw.glob("cells/[!.]*.json") if CellRecord.load(p).failed]
    failed += [p for p in raw.glob("head_to_head/[!.]*.json") if HeadToHeadRecord.load(p).failures]
    failed += [p for p in raw.glob("explanations/[!.]*.json") if ExplanationRecord.load(p).failed]
    failed += [p for p in raw.glob("training/[!.]*.json") if TrainingRecord.load(p).failure]
    for path in [*failed, *(raw.glob("current/*") if failed else ())]:
        path.unlink()
    print(f"{len(failed)} to take again. Run the study as before." if failed else "Nothing failed.")


@app.command("exec")
def execute(
    environment: Annotated[str, typer.Argument(help="torch, tensorflow or jax.")],
    command: Annotated[list[str], typer.Argument(help="The command, after `--`.")],
    runtime: Annotated[str | None, typer.Option(help="Default: that of config.yaml.")] = None,
    base_image: Annotated[str | None, typer.Option(help="Default: that of config.yaml.")] = None,
    configfile: ConfigFile = None,
    gpu: Annotated[bool, typer.Option("--gpu", help="Take the GPU variant and a GPU.")] = False,
) -> None:
    """Run a command in a pinned environment, in this folder."""
    from .runtime.session import run_inside
    from .study.backends import FRAMEWORKS

    if environment not in FRAMEWORKS:
        raise UserError(f"'{environment}' is no environment. {suggest(environment, FRAMEWORKS)}")
    given = {"runtime": runtime, "base_image": base_image}
    overrides = {key: value for key, value in given.items() if value}
    files = [configfile] if configfile else []
    raise typer.Exit(run_inside(environment, command, files, overrides, gpu))


@app.command()
def lock(
    names: Annotated[list[str] | None, typer.Argument(help="Default: every environment.")] = None,
    out: Annotated[Path, typer.Option(help="Name this folder as `locks` in the config.")] = Path(
        "locks"
    ),
    torch_backend: Annotated[
        str | None, typer.Option(help="Take torch from its own index: cpu, cu128, ...")
    ] = None,
    host: Annotated[bool, typer.Option("--host", help="Also lock samestep's own needs.")] = False,
) -> None:
    """Lock environments at today's releases. A NAME.in in the folder replaces the shipped one."""
    from .runtime import packages

    known = sorted(path.stem for path in (SHIPPED / "envs").glob("*.in") if path.stem != "host")
    for name in names or []:
        if name not in known:
            raise UserError(f"'{name}' is no environment. {suggest(name, known)}")
    for name in [*(names or known), *["host"] * host]:
        print(f"Wrote {packages.lock(name, out, torch_backend)}")


@app.command()
def doctor(
    seconds: Annotated[float, typer.Option(min=0.5, help="How long to watch for noise.")] = 3,
) -> None:
    """Show what this machine has, how noisy it is, and how to mend what it lacks."""
    from .doctor import examine

    for finding in examine(seconds):
        print(f"{finding.topic:<12}{finding.state}")
        if finding.remedy:
            print(f"{'':<12}-> {finding.remedy}")


def main() -> None:
    with reported():
        app()
