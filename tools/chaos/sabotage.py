"""Builds that lack one protection each, to show that a campaign would notice its failure."""

from tools import builds
from tools.sandbox import Sandbox

RAISE = "if id > self.covers.latest().bound"
WAIT = "standby::make_durable(cover.lsn);"
SERVER_MARK = ("src/ids/issue.rs", "server_mark::resume(&minter, &policy, stamp)?;", "")

# Each edit is a file, a text in it, and its replacement.
EDITS = {
    # The generator starts from the clock, whatever has been recorded.
    "mark": [
        SERVER_MARK,
        ("src/ids/issue.rs", "kinds::resume_level(kind, &settings, stamp)?;", ""),
        ("src/ids/marks.rs", "(minter, (mark, stamp),", "(minter, (Mark::default(), stamp),"),
    ],
    # It goes by each database's own marks only.
    "server-mark": [SERVER_MARK],
    # A promoted server makes the same IDs as the one before it.
    "lanes": [("arith/src/ids/minter.rs", "(worker, lineage.lane())", "(worker, Lane::Both)")],
    # Only an ID that is above every mark waits, so one that was raised early is never waited for.
    # The server's mark would make up for that in a crash.
    "flush": [
        SERVER_MARK,
        ("src/ids/issue.rs", RAISE, f"let is_above = id > self.covers.latest().bound; {RAISE}"),
        ("src/ids/issue.rs", WAIT, f"if is_above {{ {WAIT} }}"),
    ],
}


def install_without(protection: str, sandbox: Sandbox) -> None:
    sandbox.install(builds.patched(EDITS[protection], sandbox.pg_config, sandbox.major))
