"""Writes the script that updates the last release, and copies the version and the presets from Rust.

The update is the difference between that release's install script and ours. It drops the functions
and types that have gone or changed their form, and runs each statement that the release lacks.
What that can't express, such as converting data, is written by hand in sql/updates/. Its folder
before/ runs before those statements, and after/ after them, each in the order of the names.
A step before them that gives a function its new form says so, as in "-- Keeps FUNCTION f(text)".
A view that such a step replaces gets its definition back.
"""

import argparse
import hashlib
import re
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pglast import ast, parse_sql
from pglast.parser import split
from pglast.stream import RawStream

from tools import builds
from tools.releases import PREVIOUS, RELEASES, VERSION
from tools.system import PORTABLE, REPOSITORY

SQL = REPOSITORY / "sql"
UPDATE_SCRIPT = SQL / f"snowflake_ext--{PREVIOUS.version}--{VERSION}.sql"


def statements(script: str) -> list[str]:
    """The statements of a script, without the comments between them or psql's commands."""
    return [str(statement) for statement in split(re.sub(r"(?m)^\\.*", "", script))]


@dataclass(frozen=True)
class Form:
    """What CREATE OR REPLACE can't change about a function, a procedure or a type."""

    name: str
    """As DROP wants it."""
    declaration: str


def form(statement: str) -> Form | None:
    if not (match := re.match(r"CREATE ((?:TYPE|FUNCTION|PROCEDURE) [\w.]+)", statement)):
        return None
    node = parse_sql(statement)[0].stmt
    if not isinstance(node, ast.CreateFunctionStmt):
        return Form(match[1], _text(node))
    parameters = node.parameters or ()
    inputs = [_text(each.argType) for each in parameters if each.mode.value not in "ot"]
    parts = [*parameters, *filter(None, [node.returnType])]
    return Form(f"{match[1]}({', '.join(inputs)})", ", ".join(map(_text, parts)))


def _text(node: Any) -> str:
    return str(RawStream()(node))


def changed_statements(old: str, new: str) -> list[str]:
    """What turns the objects of `old` into those of `new`."""
    old, new = (script.replace("\nCREATE OR REPLACE ", "\nCREATE ") for script in (old, new))
    before = {statement: form(statement) for statement in statements(old)}
    after = {statement: form(statement) for statement in statements(new)}
    # An object comes after the types that it is declared with, and goes with any of them.
    gone: list[Form] = []
    for each in filter(None, before.values()):
        types = {it.name.removeprefix("TYPE ") for it in gone}
        if each not in after.values() or types & set(re.findall(r"[\w.]+", each.declaration)):
            gone.append(each)
    kept = "".join(written_steps("before"))
    replaced_views = re.findall(r"CREATE OR REPLACE VIEW (\w+)", kept)
    changes = [
        re.sub(r"^CREATE (FUNCTION|PROCEDURE|VIEW)\b", r"CREATE OR REPLACE \1", statement)
        for statement, each in after.items()
        if each in gone
        or (statement not in before and not _is_same_type(each, before))
        or _view_name(statement) in replaced_views
    ]
    # One that a body in standard SQL calls can go only when that body has been replaced.
    bodies = "".join(it.partition("BEGIN ATOMIC")[2] for it in before)
    drops = [f"DROP {it.name}" for it in reversed(gone) if f"-- Keeps {it.name}" not in kept]
    late = [drop for drop in drops if re.split(r"[ (]", drop)[2] + "(" in bodies]
    return [drop for drop in drops if drop not in late] + changes + late


def _view_name(statement: str) -> str | None:
    return match[1] if (match := re.match(r"CREATE VIEW (\w+)", statement)) else None


def _is_same_type(each: Form | None, before: dict[str, Form | None]) -> bool:
    """Only its comments or its layout may have changed."""
    return each is not None and each.name.startswith("TYPE") and each in before.values()


def written_steps(folder: str) -> list[str]:
    return [path.read_text() for path in sorted(SQL.glob(f"updates/{folder}/*.sql"))]


def update_script() -> str:
    released = builds.install_script(builds.source_of(PREVIOUS))
    # The first statement checks the library's version, and so is always new.
    changes = changed_statements(released, ours := builds.install_script(REPOSITORY))
    changes.remove(library_check := statements(ours)[0])
    return "\n".join(
        [
            '-- Written by "make script" from the other files in sql/. Edit those.\n',
            '\\echo Use "ALTER EXTENSION snowflake_ext UPDATE" to load this file. \\quit\n',
            f"{library_check};\n",
            *written_steps("before"),
            *(f"{statement};\n" for statement in changes),
            *written_steps("after"),
        ]
    )


def with_versions(path: Path, pattern: str) -> str:
    """The file's text, with the version put in after each match of `pattern`."""
    return re.sub(rf"({pattern})[0-9.]+", rf"\g<1>{VERSION}", path.read_text())


def portable_edition() -> str:
    source = (REPOSITORY / "arith/src/layouts/layout_text.rs").read_text()
    presets = re.findall(r'\(("\w+"), ("time=.*")\)', source)
    lines = ",\n".join(f"        {name}: {definition}" for name, definition in presets)
    text = with_versions(PORTABLE, "edition of snowflake_ext ")
    return re.sub(r"(presets CONSTANT jsonb := '\{)[^}]*", rf"\1\n{lines}\n    ", text)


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

    def write(path: Path, text: str) -> None:
        if not path.exists() or path.read_text() != text:
            if check:
                sys.exit(f'{path.name} is stale. Run "make script".')
            path.write_text(text)

    if altered := altered_releases():
        sys.exit(f"A released script must not change: {', '.join(altered)}")
    control, meta = REPOSITORY / "snowflake_ext.control", REPOSITORY / "META.json"
    write(control, with_versions(control, "default_version = '"))
    write(meta, with_versions(meta, '(?m:^ *"version": ")'))
    write(PORTABLE, portable_edition())
    write(UPDATE_SCRIPT, update_script())


if __name__ == "__main__":
    main()
