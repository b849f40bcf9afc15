"""Holding one of a server's processes still, so that a test decides when its work gets done."""

import contextlib
import signal
from pathlib import Path

from tools.system import send, wait_until


def process_status(pid, field):
    """The first word of one line in the kernel's account of a process."""
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next(line.split()[1] for line in lines if line.startswith(f"{field}:"))


@contextlib.contextmanager
def paused(server, backend_type):
    """Stops the process of that type while it is idle, and so holds no lock."""
    activity = (
        f"SELECT pid, wait_event_type FROM pg_stat_activity WHERE backend_type = '{backend_type}'"
    )
    wait_until(lambda: server.execute(activity), f"there is a {backend_type}")
    pid = server.value(activity)

    def stop():
        send(signal.SIGSTOP, pid)
        wait_until(lambda: process_status(pid, "State") == "T", f"the {backend_type} stops")
        is_idle = server.execute(activity) == [(pid, "Activity")]
        if not is_idle:
            send(signal.SIGCONT, pid)
        return is_idle

    try:
        wait_until(stop, f"the {backend_type} is idle")
        yield
    finally:
        send(signal.SIGCONT, pid)
