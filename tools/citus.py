"""Citus clusters of private servers, for a PostgreSQL that has Citus installed.

As a program, it runs the manual's way from one server to a cluster.
"""

import re
import sys

from tools import staging
from tools.sandbox import Sandbox, Server
from tools.system import REPOSITORY

PAGE = REPOSITORY / "docs/guide/citus.md"
NODE: dict[str, object] = {
    "shared_preload_libraries": "citus, snowflake_ext",
    "citus.node_conninfo": "sslmode=disable",
    "citus.shard_count": 8,
    "max_prepared_transactions": 100,
    # For moving a shard while it is written to.
    "wal_level": "logical",
    "wal_writer_delay": "10ms",
    "wal_retrieve_retry_interval": "100ms",
}


def is_installed(sandbox: Sandbox) -> bool:
    return (staging.directory(sandbox.pg_config, "--pkglibdir") / "citus.so").exists()


def blank(sandbox: Sandbox, worker_id: int, settings: dict[str, object] | None = None) -> Server:
    """A node that has yet to be started."""
    server = sandbox.blank(NODE | {"snowflake_ext.worker_id": worker_id} | (settings or {}))
    server.settings["citus.local_hostname"] = server.home
    return server


def join(nodes: list[Server]) -> list[Server]:
    """Starts the nodes, and makes a cluster of them with the first as its coordinator."""
    for node in nodes:
        node.start().execute("CREATE EXTENSION citus")
    for node in nodes:
        function = "citus_set_coordinator_host" if node is nodes[0] else "citus_add_node"
        nodes[0].execute(f"SELECT {function}('{node.home}', {node.settings['port']})")
    nodes[0].execute("CREATE EXTENSION snowflake_ext")
    return nodes


def cluster(sandbox: Sandbox, settings: dict[str, object] | None = None) -> list[Server]:
    """A coordinator and two workers. Their worker IDs are 0, 1 and 2."""
    return join([blank(sandbox, n, settings) for n in range(3)])


def example(sandbox: Sandbox) -> tuple[Server, str]:
    """A server on its own, and the manual's script that makes it the coordinator of three others."""
    script = "".join(re.findall(r"(?ms)^```(?:pg)?sql\n(.*?)^```", PAGE.read_text()))
    hosts = ["coordinator", "worker-1", "worker-2", "worker-3"]
    nodes = [blank(sandbox, n).start() for n in range(len(hosts))]
    for host, node in zip(hosts, nodes, strict=True):
        script = script.replace(f"'{host}'", f"'{node.home}'")
    nodes[0].execute("CREATE EXTENSION snowflake_ext")
    for node in nodes[1:]:
        node.execute("CREATE EXTENSION citus; CREATE EXTENSION snowflake_ext")
    return nodes[0], script


def main() -> None:
    with Sandbox() as sandbox:
        if not is_installed(sandbox):
            sys.exit("This PostgreSQL has no Citus. Pass the PG_CONFIG of one that has.")
        server, script = example(sandbox)
        print(server.psql(script, "--echo-all"))


if __name__ == "__main__":
    main()
