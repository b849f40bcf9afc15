"""The licences of the crates that are linked into the library.

Prints the notices that must go with a binary package, or fails if we may not ship one of the
crates. It needs only Python's standard library, so that "make package" fetches nothing for it.
"""

import json
import re
import sys
from dataclasses import dataclass
from pathlib import Path

from tools.system import REPOSITORY, run

# Each asks for no more than a notice, and so leaves the library under the PostgreSQL License.
# A crate that words its terms in another way needs a look, and then a place here.
PERMITTED = {"MIT", "MIT OR Apache-2.0", "Apache-2.0 OR MIT", "MIT/Apache-2.0", "Unlicense OR MIT"}
PERMITTED |= {"Zlib", "(MIT OR Apache-2.0) AND Unicode-3.0"}

PREFACE = """\
The library of snowflake_ext contains the Rust standard library, which is under MIT OR
Apache-2.0, and the crates below. A crate that is published without the text of its licence
is listed with its authors, and the same licence's text is found with other crates here.
"""


@dataclass(frozen=True, order=True)
class Crate:
    name: str
    licence: str
    authors: str
    source: str
    texts: tuple[str, ...]


def cargo(*arguments: str) -> str:
    return run("cargo", *arguments, "--locked", cwd=REPOSITORY)


def shipped() -> list[Crate]:
    """All but our own, and those that only run while the library is built or tested."""
    tree = cargo("tree", "--edges=normal,no-proc-macro", "--prefix=none", "--format={p}")
    linked = set(re.findall(r"^(\S+) v(\S+)", tree, re.MULTILINE))
    host = run("rustc", "--print=host-tuple").strip()
    metadata = json.loads(cargo("metadata", "--format-version=1", "--filter-platform", host))
    return sorted(
        Crate(
            name=f"{package['name']} {package['version']}",
            licence=package["license"] or "unknown",
            authors=", ".join(package["authors"]),
            source=package["repository"] or "",
            texts=licence_texts(Path(package["manifest_path"]).parent),
        )
        for package in metadata["packages"]
        if package["source"] and (package["name"], package["version"]) in linked
    )


def licence_texts(directory: Path) -> tuple[str, ...]:
    is_licence = re.compile("(un)?licen[cs]e|copying|copyright|notice", re.IGNORECASE).match
    files = [path for path in sorted(directory.iterdir()) if is_licence(path.name)]
    return tuple(path.read_text("utf-8").strip() for path in files if path.is_file())


def notices(crates: list[Crate]) -> str:
    """Our own licence, a list of the crates, and then each text once, with the crates that have it."""
    if refused := [f"{c.name} ({c.licence})" for c in crates if c.licence not in PERMITTED]:
        raise ValueError(
            f"these crates are under no licence that we may ship: {', '.join(refused)}"
        )
    sections = [(REPOSITORY / "LICENSE").read_text(), PREFACE]
    holders: dict[str, list[str]] = {}
    for crate in crates:
        facts = [f"{crate.name}: {crate.licence}", crate.authors, crate.source]
        sections.append("\n    ".join(filter(None, facts)) + "\n")
        for text in crate.texts:
            holders.setdefault(text, []).append(crate.name)
    sections += [f"{'=' * 80}\n{', '.join(names)}\n\n{text}\n" for text, names in holders.items()]
    return "\n".join(sections)


if __name__ == "__main__":
    try:
        sys.stdout.buffer.write(notices(shipped()).encode())
    except ValueError as error:
        sys.exit(str(error))
