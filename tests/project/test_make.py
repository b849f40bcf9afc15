"""`make` names what the machine lacks, in one line, before it starts to build."""

import os
import shutil
import subprocess

import pytest

from tools.system import REPOSITORY

pytestmark = pytest.mark.once


@pytest.fixture
def machine(tmp_path):
    """A folder with stand-ins for all that a build takes."""
    scripts = {
        "pg_config": f'[ "$1" = --version ] && echo PostgreSQL 17.5 || echo {tmp_path}',
        "cargo": "echo building >&2; exit 1",
    }
    for name, text in scripts.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{text}\n")
        (tmp_path / name).chmod(0o755)
    for name in ("make", "sed", "find"):
        (tmp_path / name).symlink_to(shutil.which(name))
    for name in ("postgres.h", "libclang-14.so.1", "libclang-cpp.so.14"):
        (tmp_path / name).touch()
    return tmp_path


def complaints(machine, **variables):
    """What make prints, but for its own last word on the target that failed."""
    names = ("PATH", "LIBCLANG_PATH", "CARGO_TARGET_DIR")
    environment = dict.fromkeys(names, os.fspath(machine)) | variables
    done = subprocess.run(
        ["make"], cwd=REPOSITORY, env=environment, capture_output=True, text=True, check=False
    )
    assert done.returncode != 0
    return [line for line in done.stderr.splitlines() if not line.startswith("make")]


@pytest.mark.parametrize(
    ("missing", "remedy"),
    [
        ("postgres.h", "install postgresql-server-dev-17"),
        ("libclang-14.so.1", "install libclang-dev"),
        ("pg_config", "install postgresql-server-dev-NN"),
        ("cargo", "rustup.rs"),
    ],
)
def test_it_names_what_is_missing(machine, missing, remedy):
    (machine / missing).unlink()
    (line,) = complaints(machine)
    assert remedy in line


def test_it_names_the_versions_that_it_supports(machine):
    (machine / "pg_config").write_text("#!/bin/sh\necho PostgreSQL 14.20\n")
    (line,) = complaints(machine)
    assert "needs PostgreSQL 15 to 18" in line


def test_it_builds_wherever_bindgen_would_find_libclang(machine):
    for variables in [
        {},
        {"LIBCLANG_PATH": str(machine / "libclang-14.so.1")},
        {"LIBCLANG_PATH": "", "LD_LIBRARY_PATH": f"{machine}/none:{machine}"},
    ]:
        assert complaints(machine, **variables) == ["building"]
