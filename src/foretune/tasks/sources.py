"""Finds a data set's files in the user's folder, or fetches and unpacks its public archives."""

import hashlib
import http.client
import shutil
import sys
import tarfile
import tempfile
import urllib.request
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath

from rich.console import Console
from rich.progress import wrap_file

from foretune.errors import UsageError
from foretune.tasks.cache import cache_folder, replacing

_DEPTH = 3  # how far below the user's folder files are looked for


@dataclass(frozen=True)
class Archive:
    url: str
    size: int
    sha256: str
    members: tuple[str, ...]  # patterns for the base names of the files that are needed

    @property
    def name(self) -> str:
        return self.url.rpartition("/")[2]


def data_files(folder: Path | None, archives: Sequence[Archive] = ()) -> list[Path]:
    """The files under `folder`, or else those of the public archives. A folder may hold the archives too."""
    if folder is None:
        return [file for archive in archives for file in _unpacked(archive, None)]
    found = [path for depth in range(_DEPTH) for path in folder.glob("*/" * depth + "*")]
    files = sorted(path for path in found if path.is_file() and not path.name.startswith("."))
    for archive in archives:
        if not matching(files, *archive.members):
            files += [file for path in matching(files, archive.name)[:1] for file in _unpacked(archive, path)]
    return files


def matching(files: Sequence[Path], *patterns: str) -> list[Path]:
    """The files whose name, with or without `.gz`, fits a pattern. One there both ways counts once."""
    by_name = {path.with_name(plain_name(path)): path for path in reversed(files)}
    return sorted(
        path
        for plain, path in by_name.items()
        if any(fnmatchcase(plain.name, pattern) or path.name == pattern for pattern in patterns)
    )


def plain_name(path: Path) -> str:
    return path.name.lower().removesuffix(".gz")


def fingerprint(files: Sequence[Path], *settings: object) -> str:
    """A name for what is made from these files, which changes when they do."""
    facts = [(str(path), path.stat().st_size, path.stat().st_mtime_ns) for path in files]
    return hashlib.sha256(repr((facts, settings)).encode()).hexdigest()[:20]


def _unpacked(archive: Archive, local: Path | None) -> list[Path]:
    folder = cache_folder() / f"{archive.name}-{fingerprint([local]) if local else archive.sha256[:20]}"
    if not folder.is_dir():
        source = local or _download(archive)
        try:
            _unpack(source, archive.members, folder)
        except (OSError, EOFError, tarfile.TarError, zlib.error) as error:
            if not folder.is_dir():  # else another process got there first
                raise UsageError(f"cannot unpack {source} into {folder.parent}: {error}") from error
        if local is None:
            source.unlink(missing_ok=True)
    return sorted(folder.iterdir())


def _unpack(source: Path, patterns: Sequence[str], folder: Path) -> None:
    """Only plain files come out, under their base names, so that no member can point outside the folder."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(".partial", dir=folder.parent) as scratch:
        partial = Path(scratch, "files")
        partial.mkdir()
        with tarfile.open(source, "r|*") as tar:
            for member in tar:
                name = PurePosixPath(member.name.replace("\\", "/")).name
                wanted = member.isfile() and any(fnmatchcase(name, pattern) for pattern in patterns)
                if wanted and (content := tar.extractfile(member)):
                    with (partial / name).open("wb") as file:
                        shutil.copyfileobj(content, file)
        if not any(partial.iterdir()):
            raise tarfile.ReadError(f"it holds none of {', '.join(patterns)}")
        partial.rename(folder)


def _download(archive: Archive) -> Path:
    path = cache_folder() / archive.name
    if path.exists():  # left by an unpacking that was interrupted; it has been checked
        return path
    print(f"Downloading {archive.url} ({archive.size / 1e6:,.0f} MB) to {path.parent}", file=sys.stderr)
    advice = "try again, or put the data in a folder and name that"
    digest, remaining = hashlib.sha256(), archive.size + 1  # one byte too many is enough to spoil the digest
    try:
        with (
            urllib.request.urlopen(archive.url, timeout=60) as response,
            wrap_file(
                response, archive.size, console=Console(stderr=True), disable=not sys.stderr.isatty()
            ) as body,
            replacing(path) as partial,
            partial.open("wb") as file,
        ):
            while remaining and (block := body.read(min(remaining, 1 << 20))):
                remaining -= file.write(block)
                digest.update(block)
            if digest.hexdigest() != archive.sha256:
                raise UsageError(f"{archive.url} arrived with the wrong checksum: {advice}")
    except (OSError, http.client.HTTPException) as error:
        raise UsageError(f"cannot download {archive.url} ({error}): {advice}") from error
    return path
