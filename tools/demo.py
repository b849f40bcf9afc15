"""Shows the extension on a throw-away server, and leaves a person at a terminal in psql."""

import signal
import subprocess
import sys

from tools.sandbox import REPOSITORY, Sandbox, Server


def explore(server: Server) -> None:
    """Opens psql if someone is there to type."""
    if sys.stdin.isatty() and sys.stdout.isatty():
        print("The server is yours until you leave with \\q, and is then deleted.\n", flush=True)
        # Ctrl-C is for psql, which cancels the query.
        signal.signal(signal.SIGINT, lambda *_: None)
        psql = server.sandbox.bindir / "psql"
        subprocess.run([psql, "--no-psqlrc"], env=server.client_environment(), check=False)


def main() -> None:
    with Sandbox() as sandbox:
        server = sandbox.server()
        print(server.psql((REPOSITORY / "examples/demo.sql").read_text(), "--echo-all"))
        explore(server)


if __name__ == "__main__":
    main()
