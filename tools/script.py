"""Writes the files that follow from sql/parts/ and from the version in Cargo.toml.

The install script is the parts, joined. The update script is each statement of the parts that
the last release's script lacks, with OR REPLACE added for a function or a view. What that can't
express, such as dropping an object or converting data, is written by hand in sql/updates/. Its
folder before/ runs before those statements, and after/ after them, each in the order of the names.
"""

import argparse
import hashlib
import re
import sys
from pathlib import Path

from pglast.parser import split

from tools.releases import PREVIOUS, RELEASES, VERSION
from tools.system import REPOSITORY

SQL = REPOSITORY / "sql"

# In the order in which they run.
PARTS = [
    "internal",
    "generating",
    "assigning",
    "time_routing",
    "decoding",
    "text",
    "pasted",
    "uuids",
    "horizon",
    "status",
    "routing",
    "ketama",
    "opclasses",
    "search_path",
    "partitioning",
    "skew",
    "fleet",
    "counters",
    "adoption_plan",
    "adoption_locks",
    "adoption_warnings",
    "adoption_code",
    "adoption_ages",
    "adoption",
    "moving",
    "move_state",
    "move_catalog",
    "move_views",
    "move_obstacles",
    "move_target",
    "move_log",
    "move_rows",
    "move_locks",
    "move_keys",
    "move_attachments",
    "move_switch",
    "move_steps",
    "move_goals",
    "move",
    "duplicates",
    "check_columns",
    "check_server",
    "check_rows",
    "check_references",
    "check_genes",
    "shard_servers",
    "partition_access",
    "check_access",
    "check_ranges",
    "check",
    "calendar_periods",
    "calendar_bounds",
    "calendar_tables",
    "calendar_steps",
    "calendar_retention",
    "calendar_uuids",
    "calendar_plan",
    "calendar_locks",
    "calendar",
    "claims",
    "restoring",
]

INSTALL_SCRIPT = SQL / "snowflake_ext.sql"
UPDATE_SCRIPT = SQL / f"snowflake_ext--{PREVIOUS.version}--{VERSION}.sql"


def statements(script: str) -> list[str]:
    """The statements of a script, without the comments between them or psql's commands."""
    return [str(statement) for statement in split(re.sub(r"(?m)^\\.*", "", script))]


def changed_statements(old: str, new: str) -> list[str]:
    """The statements of `new` that `old` lacks, in a form that can run after `old` has."""
    released = set(statements(old))
    return [
        re.sub(r"^CREATE (FUNCTION|PROCEDURE|VIEW)\b", r"CREATE OR REPLACE \1", statement)
        for statement in statements(new)
        if statement not in released
    ]


def written_steps(folder: str) -> list[str]:
    return [path.read_text() for path in sorted(SQL.glob(f"updates/{folder}/*.sql"))]


def preamble(command: str) -> str:
    """What both scripts start with."""
    check = (SQL / "library_check.sql").read_text().replace("@version@", VERSION)
    return (
        '-- Written by "make script" from the other files in sql/. Edit those.\n\n'
        f'\\echo Use "{command}" to load this file. \\quit\n\n{check}\n'
    )


def with_versions(path: Path, pattern: str) -> str:
    """The file's text, with the version put in after each match of `pattern`."""
    return re.sub(rf"({pattern})[0-9.]+", rf"\g<1>{VERSION}", path.read_text())


def derived_files() -> dict[Path, str]:
    parts = "\n".join((SQL / f"parts/{part}.sql").read_text() for part in PARTS)
    released = (SQL / f"snowflake_ext--{PREVIOUS.version}.sql").read_text()
    changes = "\n".join(f"{statement};\n" for statement in changed_statements(released, parts))
    update = "\n".join([*written_steps("before"), changes, *written_steps("after")])
    install_only = (SQL / "empty_schemas.sql").read_text()
    control, meta = REPOSITORY / "snowflake_ext.control", REPOSITORY / "META.json"
    return {
        INSTALL_SCRIPT: preamble("CREATE EXTENSION snowflake_ext") + install_only + "\n" + parts,
        UPDATE_SCRIPT: preamble("ALTER EXTENSION snowflake_ext UPDATE") + update,
        control: with_versions(control, "default_version = '"),
        meta: with_versions(meta, '(?m:^ *"version": ")'),
    }


def altered_releases(directory: Path = SQL) -> list[str]:
    """The released scripts that are no longer as they were."""
    return [
        name
        for release in RELEASES
        for name, checksum in release.sha256.items()
        if hashlib.sha256((directory / name).read_bytes()).hexdigest() != checksum
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="write nothing, and fail if stale")
    check = parser.parse_args().check

    if altered := altered_releases():
        sys.exit(f"A released script must not change: {', '.join(altered)}")
    if unlisted := {part.stem for part in SQL.glob("parts/*.sql")} - set(PARTS):
        sys.exit(f"PARTS in tools/script.py lacks {', '.join(sorted(unlisted))}")
    for path, text in derived_files().items():
        if not path.exists() or path.read_text() != text:
            if check:
                sys.exit(f'{path.name} is stale. Run "make script".')
            path.write_text(text)


if __name__ == "__main__":
    main()
