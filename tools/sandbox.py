"""Throw-away PostgreSQL servers with the extension installed.

PostgreSQL finds its libraries relative to its own program, so a copy of a few programs among
links to everything else makes a private installation, and the real one is never written to.
Servers listen only on a socket in a directory of their own.
"""

from __future__ import annotations

import contextlib
import itertools
import os
import pwd
import shutil
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import psycopg
from psycopg import sql

REPOSITORY = Path(__file__).resolve().parent.parent

# PostgreSQL refuses to run as root.
OWNER = pwd.getpwnam("nobody") if os.geteuid() == 0 else None
AS_OWNER: dict[str, Any] = (
    {"user": OWNER.pw_uid, "group": OWNER.pw_gid, "extra_groups": []} if OWNER else {}
)

# No PGHOST or PGSERVICE may lead a client to one of the user's own servers.
for _name in [name for name in os.environ if name.startswith("PG") and "_" not in name]:
    del os.environ[_name]

DEFAULTS: dict[str, object] = {
    "listen_addresses": "",
    "port": 5432,
    "timezone": "UTC",
    "shared_buffers": "32MB",
    # A killed process loses what it has not written, which fsync has no part in. The WAL writer
    # is slowed so that it doesn't hide a missing flush.
    "fsync": "off",
    "wal_writer_delay": "10s",
    "wal_keep_size": "256MB",
    "dynamic_shared_memory_type": "mmap",
    "jit": "off",
    "snowflake_ext.worker_id": 1,
}

Connection = psycopg.Connection[tuple[Any, ...]]


def wait_until(condition: Callable[[], object], what: str, seconds: float = 60) -> None:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"gave up waiting until {what}")
        time.sleep(0.01)


def run(*command: object, **options: Any) -> str:
    """The command's output; an error that includes it if the command fails."""
    words = [str(word) for word in command]
    done = subprocess.run(words, capture_output=True, text=True, check=False, **options)
    if done.returncode:
        raise RuntimeError(f"{' '.join(words)} failed:\n{done.stdout}{done.stderr}")
    return str(done.stdout)


def hand_over(tree: Path) -> None:
    """Gives files to the user that servers run as."""
    if OWNER:
        run("chown", "-R", f"{OWNER.pw_uid}:{OWNER.pw_gid}", tree)


class Sandbox:
    """A private PostgreSQL installation, and the servers started from it."""

    def __init__(self, pg_config: str | None = None, *, install: bool = True) -> None:
        """Without `install`, uses the PostgreSQL as it is, with whatever it has installed."""
        self.pg_config = pg_config or os.environ["PG_CONFIG"]
        self.version = run(self.pg_config, "--version").split()[1]
        self.major = int("".join(itertools.takewhile(str.isdigit, self.version)))
        # Not under TMPDIR, which may be private, or too long for a socket's path.
        self.root = Path(tempfile.mkdtemp(prefix="snowflake_ext.", dir="/tmp"))
        self.root.chmod(0o755)
        self.servers: list[Server] = []
        self.bindir = self._directory("--bindir")
        self._template = self.root / "template"
        try:
            if install:
                self._install()
            self._template.mkdir()
            hand_over(self._template)
            options = ["--auth=trust", "--encoding=UTF8", "--locale=C", "--wal-segsize=1"]
            self.run_as_owner("initdb", *options, "--no-sync", "-U", "postgres", self._template)
        except BaseException:
            self.close()
            raise

    def _directory(self, option: str) -> Path:
        return Path(run(self.pg_config, option).strip())

    def _install(self) -> None:
        stage = self.root / "stage"
        share = self._directory("--sharedir")
        libraries = self._directory("--pkglibdir"), self._directory("--libdir")
        for source in (self.bindir, share / "extension", share, *libraries):
            mirror = stage / source.relative_to("/")
            mirror.mkdir(parents=True, exist_ok=True)
            for entry in source.iterdir():
                link = mirror / entry.name
                if entry.name in ("postgres", "initdb", "pg_ctl"):
                    shutil.copy(entry, link)
                elif not (entry.name.startswith("snowflake_ext") or os.path.lexists(link)):
                    link.symlink_to(entry)
        self.bindir = stage / self.bindir.relative_to("/")
        make = ["make", "--silent", f"PG_CONFIG={self.pg_config}"]
        subprocess.run([*make, "install", f"DESTDIR={stage}"], cwd=REPOSITORY, check=True)
        run("chmod", "-R", "a+rX", stage)

    def run_as_owner(self, program: str, *arguments: object, **options: Any) -> str:
        options.setdefault("cwd", self.root)
        return run(self.bindir / program, *arguments, **options, **AS_OWNER)

    def blank(self, settings: dict[str, object] | None = None, *, clock: bool = False) -> Server:
        """A new cluster, not yet started. With `clock`, its time can be moved."""
        server = Server(self, settings or {}, clock)
        shutil.copytree(self._template, server.data)
        hand_over(server.home)
        return server

    def server(self, settings: dict[str, object] | None = None, *, clock: bool = False) -> Server:
        """A running server with the extension in its `postgres` database."""
        server = self.blank(settings, clock=clock).start()
        server.execute("CREATE EXTENSION snowflake_ext")
        return server

    def close(self) -> None:
        for server in list(self.servers):
            server.remove()
        shutil.rmtree(self.root)

    def __enter__(self) -> Sandbox:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Server:
    def __init__(self, sandbox: Sandbox, settings: dict[str, object], clock: bool) -> None:
        self.sandbox = sandbox
        self.home = Path(tempfile.mkdtemp(prefix="s", dir=sandbox.root))
        self.data = self.home / "data"
        self.settings = DEFAULTS | {"unix_socket_directories": self.home} | settings
        self.process: subprocess.Popen[bytes] | None = None
        self.environment = dict(os.environ)
        self.has_clock = clock
        if clock:
            self.set_clock(0)
            self.environment |= {
                "LD_PRELOAD": os.environ["LIBFAKETIME"],
                "FAKETIME_TIMESTAMP_FILE": str(self.home / "clock"),
                "FAKETIME_NO_CACHE": "1",
                "FAKETIME_DONT_FAKE_MONOTONIC": "1",
                "FAKETIME_DISABLE_SHM": "1",
            }
        sandbox.servers.append(self)

    # Talking to it

    def dsn(self, database: str = "postgres", user: str = "postgres") -> str:
        return psycopg.conninfo.make_conninfo(host=str(self.home), dbname=database, user=user)

    def client_environment(self, database: str = "postgres") -> dict[str, str]:
        return os.environ | {"PGHOST": str(self.home), "PGUSER": "postgres", "PGDATABASE": database}

    def connect(
        self, database: str = "postgres", user: str = "postgres", **options: Any
    ) -> Connection:
        dsn = self.dsn(database, user)
        return psycopg.connect(dsn, autocommit=True, prepare_threshold=None, **options)

    def execute(self, query: str | sql.Composed, database: str = "postgres") -> list[Any]:
        """Runs SQL in a session of its own, and returns its rows."""
        with self.connect(database) as connection:
            cursor = connection.execute(query)
            return cursor.fetchall() if cursor.description else []

    def value(self, query: str, database: str = "postgres") -> Any:
        return self.execute(query, database)[0][0]

    def client(
        self, program: str, *arguments: object, database: str = "postgres", **options: Any
    ) -> str:
        """Runs one of PostgreSQL's client programs against this server."""
        environment = self.client_environment(database)
        return run(self.sandbox.bindir / program, *arguments, env=environment, **options)

    def psql(self, script: str, *arguments: object, database: str = "postgres") -> str:
        options = ["--no-psqlrc", "--quiet", "--set=ON_ERROR_STOP=1", "--file=-"]
        return self.client("psql", *options, *arguments, input=script, database=database)

    def log(self) -> str:
        return (self.home / "log").read_text(errors="replace")

    # Running it

    def start(self) -> Server:
        self._write_settings()
        with (self.home / "log").open("a") as log:
            process = self.process = subprocess.Popen(
                [self.sandbox.bindir / "postgres", "-D", self.data],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd=self.home,
                env=self.environment,
                start_new_session=True,
                **AS_OWNER,
            )
        wait_until(lambda: process.poll() is not None or self.is_up(), "the server starts")
        if process.poll() is not None:
            raise RuntimeError(f"the server did not start:\n{self.log()[-4000:]}")
        return self

    def is_up(self) -> bool:
        try:
            return bool(self.value("SELECT true"))
        except psycopg.OperationalError:
            return False

    def _write_settings(self) -> None:
        settings = self.settings.items()
        lines = [f"{name} = '{value}'\n" for name, value in settings if value is not None]
        (self.data / "postgresql.conf").write_text("".join(lines))

    def reload(self, settings: dict[str, object]) -> None:
        """Changes settings, None to remove one, and returns once new sessions have them."""
        self.settings |= settings
        self._write_settings()
        before = self.value("SELECT pg_conf_load_time()")
        self.execute("SELECT pg_reload_conf()")
        wait_until(lambda: self.value("SELECT pg_conf_load_time()") != before, "the reload")

    def stop(self, how: signal.Signals = signal.SIGINT) -> None:
        if self.process:
            self.process.send_signal(how)
            self.process.wait(60)
            self.process = None

    def kill(self) -> None:
        """Kills every process of the server at once, so that none writes anything more."""
        if self.process:
            self.process.send_signal(signal.SIGSTOP)
            children = [pid for pid, parent in _processes() if parent == self.process.pid]
            for how, pid in itertools.product((signal.SIGSTOP, signal.SIGKILL), children):
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, how)
            self.stop(signal.SIGKILL)
            wait_until(lambda: not set(children) & dict(_processes()).keys(), "the server is dead")

    def kill_backend(self) -> None:
        """Kills one backend, upon which the postmaster discards shared memory and recovers."""
        crashes = self.log().count("reinitializing")
        with contextlib.closing(self.connect()) as victim:
            os.kill(victim.info.backend_pid, signal.SIGKILL)
        wait_until(lambda: self.log().count("reinitializing") > crashes, "the crash is noticed")
        wait_until(self.is_up, "the server has recovered")

    def remove(self) -> None:
        self.stop(signal.SIGQUIT)
        shutil.rmtree(self.home)
        self.sandbox.servers.remove(self)

    def set_clock(self, offset_seconds: float) -> None:
        """Puts the server's wall clock this far from the real one."""
        draft = self.home / "clock.new"
        draft.write_text(f"{offset_seconds:+.3f}\n")
        draft.chmod(0o644)
        draft.replace(self.home / "clock")

    # Replicating it

    def backup(self, settings: dict[str, object] | None = None) -> Server:
        """A physical copy with the same settings, not yet started."""
        copy = Server(self.sandbox, {}, self.has_clock)
        copy.settings = self.settings | {"unix_socket_directories": copy.home} | (settings or {})
        self.client("pg_basebackup", "--checkpoint=fast", "--no-sync", "--pgdata", copy.data)
        hand_over(copy.home)
        return copy

    def standby(self, settings: dict[str, object] | None = None) -> Server:
        """A streaming standby, not yet started."""
        standby = self.backup({"primary_conninfo": self.dsn()} | (settings or {}))
        (standby.data / "standby.signal").touch()
        return standby

    def catch_up_with(self, primary: Server) -> None:
        lsn = primary.value("SELECT pg_current_wal_flush_lsn()")
        # The flushed WAL may end within a record; a commit puts a whole one after it.
        primary.execute("SELECT pg_logical_emit_message(true, '', '')")
        query = f"SELECT pg_last_wal_replay_lsn() > '{lsn}'"
        wait_until(lambda: self.value(query), "the standby has caught up")

    def disconnect(self) -> None:
        """Cuts a standby off from its primary."""
        self.reload({"primary_conninfo": ""})
        wait_until(lambda: not self.execute("TABLE pg_stat_wal_receiver"), "streaming stops")

    def promote(self) -> None:
        self.execute("SELECT pg_promote(false)")
        wait_until(lambda: not self.value("SELECT pg_is_in_recovery()"), "the promotion")


def _processes() -> Iterator[tuple[int, int]]:
    """Each live process's ID, with its parent's."""
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            state, parent = stat.read_text().rpartition(")")[2].split()[:2]
            if state != "Z":
                yield int(stat.parent.name), int(parent)
