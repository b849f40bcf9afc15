"""Running programs and waiting for things."""

import contextlib
import os
import pwd
import signal
import subprocess
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

REPOSITORY = Path(__file__).resolve().parent.parent
PORTABLE = REPOSITORY / "sql/snowflake_portable.sql"

# PostgreSQL refuses to run as root.
OWNER = pwd.getpwnam("nobody") if os.geteuid() == 0 else None
AS_OWNER: dict[str, Any] = (
    {"user": OWNER.pw_uid, "group": OWNER.pw_gid, "extra_groups": []} if OWNER else {}
)


def wait_until(condition: Callable[[], object], what: str, seconds: float = 60) -> None:
    start = time.monotonic()
    while not condition():
        if (waited := time.monotonic() - start) > seconds:
            raise TimeoutError(f"gave up waiting until {what}")
        # A look often takes a new connection, so a long wait would keep a core busy.
        time.sleep(min(max(waited / 20, 0.01), 0.1))


def run(*command: object, **options: Any) -> str:
    """The command's output; an error that includes it if the command fails."""
    words = [str(word) for word in command]
    done = subprocess.run(words, capture_output=True, text=True, check=False, **options)
    if done.returncode:
        raise RuntimeError(f"{' '.join(words)} failed:\n{done.stdout}{done.stderr}")
    return str(done.stdout)


def replace_file(path: Path, text: str) -> None:
    """Writes a file that a server may read at any moment, and must never find half written."""
    draft = path.with_suffix(".new")
    draft.write_text(text)
    draft.chmod(0o644)
    draft.replace(path)


def hand_over(tree: Path) -> None:
    """Gives files to the user that servers run as."""
    if OWNER:
        run("chown", "-R", f"{OWNER.pw_uid}:{OWNER.pw_gid}", tree)


def processes() -> Iterator[tuple[int, int]]:
    """Each live process's ID, with its parent's."""
    for pid in filter(str.isdigit, os.listdir("/proc")):
        # It may end at any moment.
        with contextlib.suppress(OSError):
            state, parent = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[:2]
            if state != "Z":
                yield int(pid), int(parent)


def send(how: signal.Signals, *pids: int | None) -> None:
    for pid in filter(None, pids):
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, how)


def kill_at_once(roots: Callable[[], set[int | None]]) -> None:
    """Kills processes and their descendants. All are stopped first, so that none reacts."""
    victims: set[int | None] = set()
    while found := (roots() | {pid for pid, parent in processes() if parent in victims}) - victims:
        send(signal.SIGSTOP, *found)
        victims |= found
    send(signal.SIGKILL, *victims)
    wait_until(lambda: not victims & dict(processes()).keys(), "the processes are dead")
