"""Builds that lack one protection each, to show that a campaign would notice its failure."""

from tools import builds
from tools.sandbox import Sandbox

RAISE = "if id > self.covers.latest().bound"
WAIT = "standby::make_durable(cover.lsn);"

# Each edit is a file, a text in it, and its replacement.
EDITS = {
    # The generator starts from the clock, whatever the database has recorded.
    "mark": [
        ("src/ids/marks.rs", "(minter, (mark, stamp),", "(minter, (Mark::default(), stamp),"),
    ],
    # Only an ID that is above every mark waits, so one that was raised early is never waited for.
    "flush": [
        ("src/ids/issue.rs", RAISE, f"let is_above = id > self.covers.latest().bound; {RAISE}"),
        ("src/ids/issue.rs", WAIT, f"if is_above {{ {WAIT} }}"),
    ],
}


def install_without(protection: str, sandbox: Sandbox) -> None:
    sandbox.install(builds.patched(EDITS[protection], sandbox.pg_config, sandbox.major))
