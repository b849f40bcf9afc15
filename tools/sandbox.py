"""Throw-away PostgreSQL servers with the extension installed.

Each listens only on a socket in a directory of its own.
"""

from __future__ import annotations

import contextlib
import itertools
import os
import shutil
import signal
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

import psycopg

from tools import staging
from tools.builds import Build
from tools.system import AS_OWNER, hand_over, kill_at_once, replace_file, run, wait_until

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


def spawn(command: list[Any], home: Path, **options: Any) -> subprocess.Popen[bytes]:
    """Starts a program, whose output goes to the file `log` in its home."""
    with (home / "log").open("a") as log:
        streams: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
        return subprocess.Popen([str(word) for word in command], cwd=home, **streams, **options)


class Sandbox(contextlib.ExitStack):
    """A private PostgreSQL installation, and the servers started from it. Closing removes all."""

    def __init__(self, pg_config: str | None = None, *, install: bool = True) -> None:
        """Without `install`, uses the PostgreSQL as it is, with whatever it has installed."""
        super().__init__()
        self.pg_config = pg_config or os.environ["PG_CONFIG"]
        self.version = run(self.pg_config, "--version").split()[1]
        self.major = int("".join(itertools.takewhile(str.isdigit, self.version)))
        # Not under TMPDIR, which may be private, or too long for a socket's path.
        self.root = Path(tempfile.mkdtemp(prefix="snowflake_ext.", dir="/tmp"))
        self.root.chmod(0o755)
        self.stage = self.root / "stage"
        self.servers: list[Server] = []
        self.settings = dict(DEFAULTS)
        self.bindir = staging.directory(self.pg_config, "--bindir")
        self._template = self.root / "template"
        self.callback(shutil.rmtree, self.root)
        self.callback(self.remove_servers)
        try:
            if install:
                self.bindir = staging.stage_installation(self.pg_config, self.stage)
                self.install()
            self._template.mkdir()
            hand_over(self._template)
            options = ["--auth=trust", "--encoding=UTF8", "--locale=C", "--wal-segsize=1"]
            self.run_as_owner("initdb", *options, "--no-sync", "-U", "postgres", self._template)
        except BaseException:
            self.close()
            raise

    def install(self, build: Build | None = None) -> None:
        """Replaces the extension's files, under any servers that are running."""
        staging.install(self.pg_config, self.stage, build)

    def compile(self, source: Path) -> Path:
        """A shared library that servers can load, from a file of C."""
        library = self.root / f"{source.stem}.so"
        options = ("--includedir-server", "--includedir")
        includes = [f"-I{staging.directory(self.pg_config, option)}" for option in options]
        if not library.exists():
            run("cc", "-shared", "-fPIC", "-Wall", "-Werror", *includes, "-o", library, source)
            library.chmod(0o755)
        return library

    def run_as_owner(self, program: str, *arguments: object, **options: Any) -> str:
        options.setdefault("cwd", self.root)
        return run(self.bindir / program, *arguments, **options, **AS_OWNER)

    def blank(self, settings: dict[str, object] | None = None, *, clock: bool = False) -> Server:
        """A new cluster, not yet started. With `clock`, its time can be moved."""
        server = Server(self, settings or {}, clock)
        hand_over(server.home)
        run("cp", "-a", self._template, server.data)
        return server

    def server(self, settings: dict[str, object] | None = None, *, clock: bool = False) -> Server:
        """A running server with the extension in its `postgres` database."""
        server = self.blank(settings, clock=clock).start()
        server.execute("CREATE EXTENSION snowflake_ext")
        return server

    def remove_servers(self) -> None:
        for server in list(self.servers):
            server.remove()


class Server:
    def __init__(self, sandbox: Sandbox, settings: dict[str, object], clock: bool) -> None:
        self.sandbox = sandbox
        self.home = Path(tempfile.mkdtemp(prefix="s", dir=sandbox.root))
        self.data = self.home / "data"
        self.settings = sandbox.settings | {"unix_socket_directories": self.home} | settings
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
        host, port = str(self.home), str(self.settings["port"])
        return psycopg.conninfo.make_conninfo(host=host, port=port, dbname=database, user=user)

    def client_environment(self, database: str = "postgres") -> dict[str, str]:
        place = {"PGHOST": str(self.home), "PGPORT": str(self.settings["port"])}
        return os.environ | place | {"PGUSER": "postgres", "PGDATABASE": database}

    def connect(
        self, database: str = "postgres", user: str = "postgres", **options: Any
    ) -> Connection:
        dsn = self.dsn(database, user)
        return psycopg.connect(dsn, autocommit=True, prepare_threshold=None, **options)

    def execute(self, query: str, database: str = "postgres") -> list[Any]:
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
        program_path = self.sandbox.bindir / program
        return run(program_path, *arguments, env=environment, cwd=self.home, **options)

    def psql(self, script: str, *arguments: object, database: str = "postgres") -> str:
        options = ["--no-psqlrc", "--quiet", "--set=ON_ERROR_STOP=1", "--file=-"]
        return self.client("psql", *options, *arguments, input=script, database=database)

    def log(self) -> str:
        return (self.home / "log").read_text(errors="replace")

    # Running it

    def start(self) -> Server:
        self._write_settings()
        command = [self.sandbox.bindir / "postgres", "-D", self.data]
        process = self.process = spawn(
            command, self.home, env=self.environment, start_new_session=True, **AS_OWNER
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
        replace_file(self.data / "postgresql.conf", "".join(lines))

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
        if process := self.process:
            kill_at_once(lambda: {process.pid})
            self.stop(signal.SIGKILL)

    def kill_backend(self) -> None:
        """Kills one backend, upon which the postmaster discards shared memory and recovers."""
        crashes = self.log().count("reinitializing")
        with contextlib.closing(self.connect()) as victim:
            os.kill(victim.info.backend_pid, signal.SIGKILL)
        wait_until(lambda: self.log().count("reinitializing") > crashes, "the crash is noticed")
        try:
            wait_until(self.is_up, "the server has recovered", 300)
        except TimeoutError as error:
            error.add_note(self.log()[-4000:])
            raise

    def remove(self) -> None:
        self.stop(signal.SIGQUIT)
        shutil.rmtree(self.home)
        self.sandbox.servers.remove(self)

    def set_clock(self, offset_seconds: float) -> None:
        """Puts the server's wall clock this far from the real one."""
        self._tell_faketime(f"{offset_seconds:+.3f}")

    def freeze_clock(self, unix_time: float, ms: int = 0) -> None:
        """Stops the server's wall clock `ms` past the start of that second."""
        second = time.strftime("%F %T", time.localtime(unix_time + ms // 1000))
        self._tell_faketime(f"{second}.{ms % 1000:03}")

    def _tell_faketime(self, setting: str) -> None:
        replace_file(self.home / "clock", f"{setting}\n")

    # Replicating it

    def backup(
        self, settings: dict[str, object] | None = None, sandbox: Sandbox | None = None
    ) -> Server:
        """A physical copy with the same settings, not yet started, here or in another sandbox."""
        copy = Server(sandbox or self.sandbox, {}, self.has_clock)
        copy.settings = self.settings | {"unix_socket_directories": copy.home} | (settings or {})
        self.client("pg_basebackup", "--checkpoint=fast", "--no-sync", "--pgdata", copy.data)
        hand_over(copy.home)
        return copy

    def standby(
        self, settings: dict[str, object] | None = None, sandbox: Sandbox | None = None
    ) -> Server:
        """A streaming standby, not yet started."""
        standby = self.backup({"primary_conninfo": self.dsn()} | (settings or {}), sandbox)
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
