"""Builds that lack one protection each, to show that a campaign would notice its failure."""

from tools import builds
from tools.sandbox import Sandbox

# A file, a text in it, and its replacement.
EDITS = {
    # The generator starts from the clock, whatever the database has recorded.
    "mark": ("src/ids/marks.rs", "(minter, (mark, stamp),", "(minter, (Mark::default(), stamp),"),
    # IDs rely on a mark that was raised early before it is durable.
    "flush": (
        "src/ids/issue.rs",
        "self.durable = cover.bound;",
        "self.durable = self.covers.latest().bound;",
    ),
}


def install_without(protection: str, sandbox: Sandbox) -> None:
    sandbox.install(builds.patched([EDITS[protection]], sandbox.pg_config, sandbox.major))
