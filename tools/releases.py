"""The version being worked on, and those that were released."""

import tomllib
from dataclasses import dataclass, field

from tools.system import REPOSITORY


@dataclass(frozen=True)
class Release:
    version: str
    commit: str
    sha256: dict[str, str] = field(default_factory=dict)
    """The checksum of each script in sql/ that this release froze."""


_cargo = tomllib.loads((REPOSITORY / "Cargo.toml").read_text())
_listed = tomllib.loads((REPOSITORY / "sql/releases.toml").read_text())

VERSION: str = _cargo["workspace"]["package"]["version"]
RELEASES = [Release(**entry) for entry in _listed["release"]]
EARLIER = {release.version: release for release in RELEASES if release.version != VERSION}
PREVIOUS = list(EARLIER.values())[-1]
