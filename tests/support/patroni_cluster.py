"""A throw-away cluster of real Patroni and etcd, which listen only on 127.0.0.1."""

import contextlib
import itertools
import json
import os
import re
import secrets
import shutil
import signal
import site
import sys
import tempfile
import time
from pathlib import Path

import psycopg
import pytest

from support.loopback import HOST, bare_environment, get, launch, reserved_port, running
from tools.system import AS_OWNER, hand_over, kill_at_once, run, send, wait_until

PATIENCE = 180
CHATTER = "no action|Lock owner|Connection refused|Is the server running|waiting for WAL"

# A dead leader is replaced when its lease ends, and Patroni allows none shorter than this. The
# rest of the lease goes to retries, so that a busy machine causes no failover of its own.
DYNAMIC = {
    "ttl": 20,
    "loop_wait": 1,
    "retry_timeout": 9,
    "maximum_lag_on_failover": 2**40,
    "postgresql": {
        "use_pg_rewind": True,
        "parameters": {
            "shared_buffers": "32MB",
            "fsync": "off",
            "dynamic_shared_memory_type": "mmap",
            "wal_retrieve_retry_interval": "1s",
        },
    },
}


def owners_python():
    """A Python that has our version, and that the servers' user may run, as root's may not be."""
    for python in (sys.executable, "/usr/bin/python{}.{}".format(*sys.version_info)):
        with contextlib.suppress(OSError, RuntimeError):
            run(python, "-c", "import ssl", cwd="/", **AS_OWNER)
            return python
    pytest.skip("the user that servers run as can't run this version of Python")


class Member:
    def __init__(self, cluster, name, port, api_port):
        self.cluster, self.name, self.port, self.api_port = cluster, name, port, api_port
        self.home = cluster.home / name
        self.data, self.configuration = self.home / "data", self.home / "patroni.yml"
        self.patroni = None
        self.home.mkdir()
        self.configuration.write_text(json.dumps(self._settings()))

    def _settings(self):
        api, address = f"{HOST}:{self.api_port}", f"{HOST}:{self.port}"

        def login(user):
            return {"username": user, "password": self.cluster.password}

        initdb = ["no-sync", {"encoding": "UTF8"}, {"locale": "C"}, {"wal-segsize": "1"}]
        return {
            "scope": "test",
            "name": self.name,
            "restapi": {"listen": api, "connect_address": api, "authentication": login("admin")},
            "etcd3": {"hosts": [f"{HOST}:{self.cluster.etcd_port}"]},
            "watchdog": {"mode": "off"},
            "bootstrap": {"dcs": DYNAMIC, "initdb": initdb},
            "postgresql": {
                "listen": address,
                "connect_address": address,
                "data_dir": str(self.data),
                "bin_dir": str(self.cluster.sandbox.bindir),
                "pgpass": str(self.home / "pgpass"),
                "authentication": {"superuser": login("postgres"), "replication": login("copier")},
                "parameters": {"unix_socket_directories": str(self.home)},
                "pg_hba": [f"host all,replication all {HOST}/32 scram-sha-256"],
                "basebackup": ["no-sync", {"checkpoint": "fast"}],
            },
        }

    def start(self):
        python = self.cluster.python
        packages = {"PYTHONPATH": os.pathsep.join(site.getsitepackages())}
        # Without that Python's own packages, which may not work with the versions of ours.
        command = [python, "-S", "-m", "patroni", self.configuration]
        self.patroni = launch(command, self.home, packages, **AS_OWNER)

    def postmaster(self):
        """Its process ID, if it is running."""
        with contextlib.suppress(OSError, IndexError):
            pid = abs(int((self.data / "postmaster.pid").read_text().split()[0]))
            if bytes(self.data) in Path(f"/proc/{pid}/cmdline").read_bytes():
                return pid
        return None

    def kill(self, *, patroni=True):
        """Kills PostgreSQL, and Patroni with it."""
        is_running = self.patroni and self.patroni.poll() is None
        manager = self.patroni.pid if patroni and is_running else None
        kill_at_once(lambda: {manager, self.postmaster()})
        if patroni and self.patroni:
            self.patroni.wait()
            self.patroni = None

    def stop(self):
        """Like `kill`, but lets PostgreSQL give back its shared memory."""
        try:
            if self.patroni:
                self.patroni.send_signal(signal.SIGSTOP)
            send(signal.SIGQUIT, self.postmaster())
            wait_until(lambda: not self.postmaster(), "PostgreSQL has stopped")
        finally:
            self.kill()

    def cut_off_standbys(self):
        """Stops replication from this member, until Patroni next writes its pg_hba.conf."""
        before = self.execute(loaded := "SELECT pg_conf_load_time()")
        (self.data / "pg_hba.conf").write_text(f"host all postgres {HOST}/32 scram-sha-256\n")
        self.execute("SELECT pg_reload_conf()")
        wait_until(lambda: self.execute(loaded) != before, "the reload")
        end_senders = "SELECT pg_terminate_backend(pid) FROM pg_stat_replication"
        wait_until(lambda: not self.execute(end_senders), "replication has stopped")

    def execute(self, query):
        with self.cluster.connect([self]) as connection:
            cursor = connection.execute(query)
            return cursor.fetchall() if cursor.description else []

    def status(self, path="/patroni"):
        return json.loads(get(self.api_port, path) or "{}")

    def log(self):
        """What Patroni and PostgreSQL wrote."""
        return (self.home / "log").read_text(errors="replace")


class Cluster(contextlib.ExitStack):
    """Three members. Leaving the `with` block ends their processes and removes their files."""

    def __init__(self, sandbox):
        super().__init__()
        self.sandbox, self.python = sandbox, owners_python()
        self.password = secrets.token_hex()
        self.members = []

    def start(self):
        self.home = Path(tempfile.mkdtemp(prefix="patroni", dir=self.sandbox.root))
        self.callback(shutil.rmtree, self.home)
        ports = (self.enter_context(reserved_port()) for _ in itertools.count())
        self.etcd_port = next(ports)
        self.members = [Member(self, name, next(ports), next(ports)) for name in "abc"]
        hand_over(self.home)
        self._start_etcd(next(ports))
        for member in self.members:
            self.callback(member.stop)
            member.start()
        self.callback(self._print_logs)

    def _start_etcd(self, peer_port):
        clients, peers = f"http://{HOST}:{self.etcd_port}", f"http://{HOST}:{peer_port}"
        command = [
            *("etcd", "--name=test", f"--data-dir={self.home}/etcd"),
            *(f"--listen-client-urls={clients}", f"--advertise-client-urls={clients}"),
            *(f"--listen-peer-urls={peers}", f"--initial-advertise-peer-urls={peers}"),
            f"--initial-cluster=test={peers}",
        ]
        # Version 3.4 starts on Arm only if it is told to.
        self.enter_context(running(command, self.home, {"ETCD_UNSUPPORTED_ARCH": "arm64"}))
        wait_until(lambda: get(self.etcd_port, "/health"), "etcd is ready", PATIENCE)

    def _print_logs(self):
        """pytest shows this if the test fails."""
        for member in self.members:
            lines = [line for line in member.log().splitlines() if not re.search(CHATTER, line)]
            print(f"--- {member.name}", *lines[-150:], sep="\n")

    def connect(self, members=None, **options):
        ports = [str(member.port) for member in members or self.members]
        return psycopg.connect(
            host=",".join(HOST for _ in ports),
            port=",".join(ports),
            user="postgres",
            password=self.password,
            dbname="postgres",
            autocommit=True,
            **options,
        )

    def patronictl(self, *arguments):
        configuration = self.members[0].configuration
        command = ["patronictl", "--config-file", configuration]
        return run(*command, *arguments, "--force", env=bare_environment(self.home))

    def settle(self):
        """Returns the leader, once every other living member streams on its timeline."""
        living = [member for member in self.members if member.patroni]
        leaders = []

        def is_settled():
            assert all(member.patroni.poll() is None for member in living), "Patroni has ended"
            leaders[:] = [member for member in living if member.status("/primary")]
            if len(leaders) != 1:
                return False
            # This is the view in etcd, by which Patroni decides whether to allow a switchover.
            view = leaders[0].status("/cluster").get("members", [])
            states = {row["name"]: (row["state"], row.get("timeline")) for row in view}
            timeline = leaders[0].status().get("timeline")
            return all(
                states.get(member.name)
                == ("running" if member in leaders else "streaming", timeline)
                and member.status().get("state") == "running"
                for member in living
            )

        wait_until(lambda: is_settled() or time.sleep(0.2), "the cluster has settled", PATIENCE)
        return leaders[0]
