"""The portable edition, as an ordinary role has it."""

from support.helpers import Session
from tools.system import PORTABLE

SCRIPT = PORTABLE.read_text()


def hosted(server, database="hosted", script=SCRIPT):
    """A session of the role host, in a new database of its own that has the portable edition."""
    if not server.execute("SELECT 1 FROM pg_roles WHERE rolname = 'host'"):
        server.execute("CREATE ROLE host LOGIN")
    server.execute(f"CREATE DATABASE {database} OWNER host TEMPLATE template0")
    session = Session(server, database, "host")
    session.run(script)
    return session


def beside(db):
    """alice's session, with a portable edition in her schema p. The extension stays in public."""
    db.run("CREATE SCHEMA p AUTHORIZATION alice")
    alice = db.another("alice")
    alice.run(f"SET search_path = p; {SCRIPT} RESET search_path")
    return alice
