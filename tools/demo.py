"""Runs the scripts that it is given on a throw-away server, and leaves a person at a terminal in psql."""

import signal
import subprocess
import sys
from pathlib import Path

from tools.sandbox import Sandbox


def show(scripts: list[Path]) -> None:
    with Sandbox() as sandbox:
        server = sandbox.server()
        for script in scripts:
            print(server.psql(script.read_text(), "--echo-all"), flush=True)
        if sys.stdin.isatty() and sys.stdout.isatty():
            print("The server is yours until you leave with \\q, and is then deleted.", flush=True)
            # Ctrl-C is for psql, which cancels the query.
            signal.signal(signal.SIGINT, lambda *_: None)
            psql = sandbox.bindir / "psql"
            subprocess.run([psql, "--no-psqlrc"], env=server.client_environment(), check=False)


if __name__ == "__main__":
    show([Path(name) for name in sys.argv[1:]])
