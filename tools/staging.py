"""A private copy of a PostgreSQL installation, so that the real one is never written to.

PostgreSQL finds its files relative to its own program. So the copy needs only a few real
programs, among links to everything else.
"""

import os
import re
import shutil
import subprocess
from pathlib import Path

from tools.builds import Build, building, install_script
from tools.system import REPOSITORY, replace_file, run


def directory(pg_config: str, option: str) -> Path:
    return Path(run(pg_config, option).strip())


def stage_installation(pg_config: str, stage: Path) -> Path:
    """Makes the copy under `stage`, without the extension, and returns its bindir."""
    options = ["--bindir", "--sharedir", "--pkglibdir", "--libdir"]
    bindir, share, modules, libraries = (directory(pg_config, option) for option in options)
    for source in (bindir, share / "extension", share, modules, libraries):
        mirror = stage / source.relative_to("/")
        mirror.mkdir(parents=True, exist_ok=True)
        for entry in [*source.iterdir(), *_unpacked_extensions(source)]:
            link = mirror / entry.name
            if source == bindir and entry.name in ("postgres", "initdb", "pg_ctl"):
                shutil.copy(entry, link)
            elif not (entry.name.startswith("snowflake_") or os.path.lexists(link)):
                link.symlink_to(entry)

    staged = stage / bindir.relative_to("/")
    if (bindir.parent / "conda-meta").exists():
        _move_paths(staged / "postgres", [share, modules], stage)
    run("chmod", "-R", "a+rX", stage)
    return staged


def staged_directory(pg_config: str, option: str, stage: Path) -> Path:
    return stage / directory(pg_config, option).relative_to("/")


def install(pg_config: str, stage: Path, build: Build | None = None) -> None:
    """Puts the working tree's extension, or another build, in the place of any that is there.

    As with a package upgrade, the library is a new file, so processes that have loaded the old
    one keep it, and there is no moment without one.
    """
    library = staged_directory(pg_config, "--pkglibdir", stage) / "snowflake_ext.so"
    scripts = staged_directory(pg_config, "--sharedir", stage) / "extension"
    draft = stage / "draft"
    if build:
        draft.mkdir()
        for file in [build.source / "snowflake_ext.control", *build.source.glob("sql/*--*.sql")]:
            shutil.copy(file, draft)
        shutil.copy(build.library, draft / library.name)
        write_install_script(build.source, draft)
        files = list(draft.iterdir())
    else:
        files = make_install(pg_config, draft)

    for script in scripts.glob("snowflake_*"):
        script.unlink()
    for file in files:
        file.chmod(0o755)
        file.replace(library if file.name == library.name else scripts / file.name)
    shutil.rmtree(draft)


def write_install_script(source: Path, place: Path) -> Path:
    """Writes a tree's install script into a directory, under the name that PostgreSQL looks for."""
    control = (source / "snowflake_ext.control").read_text()
    (version,) = re.findall(r"default_version = '(.*)'", control)
    script = place / f"snowflake_ext--{version}.sql"
    replace_file(script, install_script(source))
    return script


def make_install(pg_config: str, tree: Path) -> list[Path]:
    """Builds the working tree's extension, installs it under `tree`, and returns its files."""
    make = ["make", "--silent", "install", f"PG_CONFIG={pg_config}", f"DESTDIR={tree}"]
    with building():
        subprocess.run(make, cwd=REPOSITORY, check=True)
    return [path for path in tree.rglob("*") if path.is_file()]


def uninstall(pg_config: str, stage: Path) -> None:
    for option, pattern in [
        ("--pkglibdir", "snowflake_ext*"),
        ("--sharedir", "extension/snowflake_*"),
    ]:
        for path in staged_directory(pg_config, option, stage).glob(pattern):
            path.unlink()


def _unpacked_extensions(place: Path) -> list[Path]:
    """The files that belong in a directory, of the extensions that tools/with-postgres unpacks."""
    root, names = os.environ.get("UNPACKED_ROOT", "/"), ["pg_cron*", "plpgsql_check*", "wal2json*"]
    return [path for name in names for path in (root / place.relative_to("/")).glob(name)]


def _move_paths(program: Path, paths: list[Path], stage: Path) -> None:
    """Conda's builds can't be relocated. Conda writes their paths into long, zero-padded slots
    when it installs them, and we do the same."""
    image, prefix = program.read_bytes(), bytes(stage)
    for path in map(bytes, paths):
        image = image.replace(path + bytes(len(prefix) + 1), prefix + path + bytes(1))
    program.write_bytes(image)
