"""Other versions of the extension, built to be tested beside this one."""

import contextlib
import fcntl
import hashlib
import os
import shutil
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from tools.releases import Release
from tools.system import REPOSITORY, run

TARGET = REPOSITORY / os.environ.get("CARGO_TARGET_DIR", "target")
BUILDS = TARGET / "builds"


@dataclass(frozen=True)
class Build:
    source: Path
    library: Path


@contextlib.contextmanager
def building() -> Iterator[None]:
    """Keeps other test processes out of the target directory."""
    TARGET.mkdir(parents=True, exist_ok=True)
    with (TARGET / "builds.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def is_in_history(release: Release) -> bool:
    """False in a shallow clone, or in a tree that was unpacked from an archive."""
    try:
        run("git", "cat-file", "-e", release.commit, cwd=REPOSITORY)
    except (OSError, RuntimeError):
        return False
    return True


def source_of(release: Release) -> Path:
    """The tree of a release's commit."""
    source = BUILDS / release.commit
    with building():
        if not source.exists():
            command = ["git", "archive", release.commit]
            archive = subprocess.run(command, cwd=REPOSITORY, capture_output=True, check=True)
            with _new_directory(source) as draft:
                subprocess.run(["tar", "--extract"], cwd=draft, input=archive.stdout, check=True)
    return source


def install_script(source: Path) -> str:
    """That of a tree. Up to 0.2.0 it was checked in, and 0.1.0 had no other script."""
    if (source / "sql/assemble").exists():
        return run("sh", source / "sql/assemble")
    (path,) = [*source.glob("sql/snowflake_ext.sql")] or source.glob("sql/snowflake_ext--*.sql")
    return path.read_text()


def released(release: Release, pg_config: str, major: int) -> Build:
    """A release, as its commit has it."""
    source = source_of(release)
    with building():
        return _build(source, pg_config, major)


def patched(edits: list[tuple[str, str, str]], pg_config: str, major: int) -> Build:
    """The working tree with `edits`. Each names a file, a text in it and its replacement."""
    patterns = ["Cargo.*", "*.control", "build.rs", "sql/**/*", "src/**/*.rs", "arith/**/*.*"]
    paths = sorted(path for pattern in patterns for path in REPOSITORY.glob(pattern))
    files = {
        str(path.relative_to(REPOSITORY)): path.read_text() for path in paths if path.is_file()
    }
    # Under the same version, Cargo would take this copy's arithmetic for the working tree's.
    own_version = (
        "arith/Cargo.toml",
        "version.workspace = true\nedition",
        'version = "0.0.0"\nedition',
    )
    for name, old, new in [*edits, own_version]:
        if old not in files[name]:
            raise ValueError(f"{name} no longer contains {old!r}")
        files[name] = files[name].replace(old, new)

    source = BUILDS / "patched" / hashlib.sha256(repr(files).encode()).hexdigest()[:16]
    with building():
        if not source.exists():
            # While an earlier copy's files are there, Cargo takes what it built from them as fresh.
            shutil.rmtree(source.parent, ignore_errors=True)
            with _new_directory(source) as draft:
                for name, text in files.items():
                    (draft / name).parent.mkdir(parents=True, exist_ok=True)
                    (draft / name).write_text(text)
        return _build(source, pg_config, major)


@contextlib.contextmanager
def _new_directory(path: Path) -> Iterator[Path]:
    """A directory to fill, which appears at `path` only when it is whole."""
    draft = path.with_suffix(".new")
    shutil.rmtree(draft, ignore_errors=True)
    draft.mkdir(parents=True)
    yield draft
    draft.rename(path)


def _build(source: Path, pg_config: str, major: int) -> Build:
    """Builds in our own target directory, where pgrx is compiled already.

    Cargo gives the library of every version the same name there. It is removed before and after,
    so that Cargo can't take one version's for another's.
    """
    library = source / f"pg{major}.so"
    if not library.exists():
        outputs = [TARGET / place / "libsnowflake_ext.so" for place in ("release", "release/deps")]
        environment = {"PGRX_PG_CONFIG_PATH": pg_config, "CARGO_TARGET_DIR": str(TARGET)}
        features = ["--no-default-features", f"--features=pg{major}"]
        # Optimizing takes most of a build, and nobody times these. Dependencies are not affected.
        command = ["cargo", "rustc", "--release", *features, "--", "-Copt-level=0"]
        try:
            _remove(outputs)
            run(*command, cwd=source, env=os.environ | environment)
            outputs[0].rename(library)
        finally:
            _remove(outputs)
    return Build(source, library)


def _remove(paths: list[Path]) -> None:
    for path in paths:
        path.unlink(missing_ok=True)
