"""Checks that the wheel and the sdist hold the whole package and no more. Part of scripts/check-install."""

import subprocess
import sys
import tarfile
import tomllib
import zipfile
from email import message_from_bytes
from pathlib import Path


def require_same(archive: Path, found: set[str], wanted: set[str]) -> None:
    assert found == wanted, (
        f"{archive.name} lacks {sorted(wanted - found)}, and adds {sorted(found - wanted)}"
    )
    print(f"{archive.name}: {len(found)} files, {archive.stat().st_size / 1e6:.1f} MB")


def main(source: Path, built: Path) -> None:
    project = tomllib.loads((source / "pyproject.toml").read_text())["project"]
    tracked = set(subprocess.check_output(["git", "-C", source, "ls-files", "src"], text=True).splitlines())
    assert "src/foretune/py.typed" in tracked
    (wheel,), (sdist,) = built.glob("*.whl"), built.glob("*.tar.gz")

    with tarfile.open(sdist) as archive:
        found = {member.name.partition("/")[2] for member in archive if member.isfile()}
    beside = {".gitignore", "CHANGELOG.md", "LICENSE", "PKG-INFO", "README.md", "pyproject.toml"}
    require_same(sdist, found, tracked | beside)

    folder = f"foretune-{project['version']}.dist-info"
    with zipfile.ZipFile(wheel) as package:
        found, metadata = set(package.namelist()), message_from_bytes(package.read(f"{folder}/METADATA"))
    records = ("METADATA", "RECORD", "WHEEL", "entry_points.txt", "licenses/LICENSE")
    wanted = {name.removeprefix("src/") for name in tracked} | {f"{folder}/{name}" for name in records}
    require_same(wheel, found, wanted)
    assert metadata["License-Expression"] == "MIT"
    assert metadata["Requires-Python"] == project["requires-python"]
    assert metadata["Description-Content-Type"] == "text/markdown"
    assert set(metadata.get_all("Provides-Extra", [])) == set(project["optional-dependencies"])


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
