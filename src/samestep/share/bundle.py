"""The format of a bundle: a zip file with a checksum of each of its files."""

from __future__ import annotations

import hashlib
import re
import zipfile
import zlib
from pathlib import Path

from ..errors import UserError
from ..files import file_hash, replacing

SUMS = "SHA256SUMS"
MOST_BYTES, MOST_FILES = 4 * 2**30, 250_000
"""Unpacked."""
_NAME = r"[^/\\\x00-\x1f]+"
_KNOWN = re.compile(
    rf"{SUMS}|README\.md|CITATION\.cff|\.zenodo\.json|index\.html|config\.yaml|docker/Dockerfile"
    rf"|(workloads|data)/(\d+/)?{_NAME}|locks/{_NAME}\.txt"
    rf"|results/({_NAME}/){{0,3}}{_NAME}\.(csv|json|html|pdf|svg|png)"
)
"""Nothing else is unpacked, since Python and Snakemake run some files for just lying there."""
_CHUNK = 2**20


def pack(folder: Path, target: Path) -> None:
    """The same files give the same bytes."""
    names = sorted(p.relative_to(folder).as_posix() for p in folder.rglob("*") if p.is_file())
    sums = "".join(f"{file_hash(folder / name)}  {name}\n" for name in names)
    (folder / SUMS).write_text(sums, encoding="utf-8")
    _check_size(target, len(names), sum((folder / name).stat().st_size for name in names))
    with replacing(target) as partial, zipfile.ZipFile(partial, "w") as file:
        for name in [SUMS, *names]:
            entry = zipfile.ZipInfo(name)
            entry.compress_type, entry.external_attr = zipfile.ZIP_DEFLATED, 0o100644 << 16
            entry.file_size = (folder / name).stat().st_size
            with (folder / name).open("rb") as source, file.open(entry, "w") as member:
                while chunk := source.read(_CHUNK):
                    member.write(chunk)


def unpack(bundle: Path, folder: Path) -> None:
    """Into a new folder, which the caller removes if the bundle is refused."""
    try:
        with zipfile.ZipFile(bundle) as file:
            entries = [entry for entry in file.infolist() if not entry.is_dir()]
            _check_entries(bundle, entries)
            sums = dict(line.split("  ", 1)[::-1] for line in file.read(SUMS).decode().splitlines())
            if missing := sorted(sums.keys() - {entry.filename for entry in entries}):
                raise _damaged(bundle, f"{missing[0]} is missing")
            for entry in entries:
                found = _extract(file, entry, folder / entry.filename)
                if entry.filename != SUMS and found != sums.get(entry.filename):
                    raise _damaged(bundle, f"{entry.filename} doesn't match its checksum")
    except (FileNotFoundError, IsADirectoryError):
        raise UserError(f"{bundle} is no file. Check the path.") from None
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError, RuntimeError) as error:
        raise _damaged(bundle, str(error)) from None


def _damaged(bundle: Path, problem: str) -> UserError:
    return UserError(f"{bundle} is damaged: {problem}. Fetch it again.")


def _check_size(bundle: Path, files: int, size: int) -> None:
    if files > MOST_FILES or size > MOST_BYTES:
        raise UserError(
            f"{bundle}: {files:,} files of {size / 2**30:.1f} GB are over a bundle's limit of "
            f"{MOST_FILES:,} files and {MOST_BYTES // 2**30} GB. Publish it without its data."
        )


def _check_entries(bundle: Path, entries: list[zipfile.ZipInfo]) -> None:
    _check_size(bundle, len(entries), sum(entry.file_size for entry in entries))
    for entry in entries:
        name, is_link = entry.filename, entry.external_attr >> 28 == 0o12
        if is_link or name.startswith("/") or ".." in re.split(r"[/\\]", name):
            raise UserError(
                f"{bundle}: the path {name!r} leaves the folder. Don't use this bundle."
            )
    names = [entry.filename for entry in entries]
    if SUMS not in names:
        raise UserError(
            f"{bundle} has no {SUMS}, so it is no bundle. Make one with samestep publish."
        )
    if len(set(names)) < len(names):
        raise _damaged(bundle, "a name stands twice")
    if unknown := next((name for name in names if not _KNOWN.fullmatch(name)), None):
        raise UserError(
            f"{bundle}: {unknown!r} belongs in no bundle that this samestep knows. "
            "Upgrade samestep, or ask its author for a new one."
        )


def _extract(file: zipfile.ZipFile, entry: zipfile.ZipInfo, target: Path) -> str:
    target.parent.mkdir(parents=True, exist_ok=True)
    checksum = hashlib.sha256()
    with file.open(entry) as member, target.open("wb") as copy:
        while chunk := member.read(_CHUNK):
            checksum.update(chunk)
            copy.write(chunk)
    return checksum.hexdigest()
