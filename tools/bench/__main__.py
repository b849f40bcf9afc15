"""Runs the benchmark, and prints its report as Markdown."""

import argparse
import os
import re
import sys
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from pathlib import Path

from tools.bench import check, horizon, lanes, measure, moves, planning, slow_disk
from tools.bench.chart import bar_chart
from tools.bench.measure import (
    COUNTER,
    CROWDED,
    KETAMA,
    MANY,
    MD5,
    NEXTVAL,
    OURS,
    SHARD,
    SHARD_IN_SQL,
    Figures,
)
from tools.sandbox import Sandbox, Server
from tools.system import REPOSITORY

PEERS = {"snowflake": "snowflake.nextval('peer')", "pg_snowid": "snowid_generate_int(1)"}
SETTINGS: dict[str, object] = {
    "fsync": "on",
    "wal_writer_delay": None,
    "shared_buffers": "1GB",
    "max_wal_size": "4GB",
    "min_wal_size": "1GB",
    "autovacuum": "off",
    "max_parallel_workers_per_gather": 0,
    "snowflake.node": 1,
}
PAGE = REPOSITORY / "docs/reference/benchmarks.md"


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, ["---"] + ["--:"] * (len(header) - 1), *rows]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def ratio_table(rows: planning.Ratios) -> str:
    return table(["Time taken", "Ratio"], [(what, f"{ratio:.2f}") for what, ratio in rows])


def machine() -> str:
    models = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return f"{os.cpu_count()} cores ({models[0] if models else os.uname().machine})"


def install_peers(server: Server) -> tuple[dict[str, str], str]:
    """Creates the other Snowflake extensions that are installed; their calls, and versions."""
    available = dict(server.execute("SELECT name, default_version FROM pg_available_extensions"))
    peers = {name: call for name, call in PEERS.items() if name in available}
    if "pg_snowid" in peers:
        server.stop()
        server.settings["shared_preload_libraries"] = "pg_snowid"
        server.start()
    for name in peers:
        server.execute(f"CREATE EXTENSION {name}")
    server.execute("CREATE SEQUENCE s; CREATE SEQUENCE peer")
    return peers, "".join(f", {name} {available[name]}" for name in peers)


def ratios(server: Server, ns: Figures, first: Figures, lookups: Figures) -> str:
    by_key, by_other, unrouted = lookups.values()
    small_lease, large_lease = measure.leases(server).values()
    plain_hash, gene_hash = measure.hashing(server).values()
    few, many = measure.duplicates(server).values()
    rows = [
        ("`snowflake_next()` to `nextval`", ns[OURS] / ns[NEXTVAL]),
        ("the same with one call a transaction", first[OURS] / first[NEXTVAL]),
        ("an ID of `snowflake_next_many` to `nextval`", ns[MANY] / ns[NEXTVAL]),
        ("`gene_shard` to the same in SQL", ns[SHARD] / ns[SHARD_IN_SQL]),
        ("`ketama_node` to `md5`", ns[KETAMA] / ns[MD5]),
        ("`counter_next` to `nextval`", ns[COUNTER] / ns[NEXTVAL]),
        ("the same with 10,000 counters", ns[CROWDED] / ns[NEXTVAL]),
        ("a lease of a billion to one of ten", large_lease / small_lease),
        ("lookup by the other key to one by the partition key", by_key / by_other),
        ("that lookup with `gene_routing` off to on", by_other / unrouted),
        ("hash join and aggregate, `gene_id_ops` to `int8_ops`", gene_hash / plain_hash),
        ("`snowflake_duplicates`, 3,000,000 rows to 300,000", many / few),
        *planning.ratios(server),
    ]
    if "uuidv7()" in ns:
        uuids = ns["comb_uuid()"] / ns["uuidv7()"]
        rows.insert(2, ("`comb_uuid()` to `uuidv7()`", uuids))
    return ratio_table(rows)


def slow_disk_report(sandbox: Sandbox) -> str:
    rows = [
        (
            f"`{call}`",
            f"{len(ms):,}",
            f"{sum(each >= slow_disk.STALL_MS for each in ms):,}",
            *(f"{ms[int(share * (len(ms) - 1))]:.2f}" for share in (0.5, 0.99, 0.9999, 1)),
        )
        for call, ms in slow_disk.latencies(sandbox).items()
    ]
    title = f"Steady inserts, {slow_disk.FLUSH_MS} ms a flush"
    header = [title, "Inserts", "Stalls", "Median ms", "99%", "99.99%", "Longest"]
    return f"PostgreSQL {sandbox.version}, on {machine()}.\n\n{table(header, rows)}"


def lanes_report(sandbox: Sandbox) -> str:
    counts = {"One worker ID": 1, "A range of two": 2}
    servers = {
        name: sandbox.server(SETTINGS | {"snowflake_ext.worker_count": count})
        for name, count in counts.items()
    }
    with ExitStack() as stack:
        connections = {name: stack.enter_context(each.connect()) for name, each in servers.items()}
        bursts, rates = lanes.bursts(connections), lanes.sustained(connections)
    for server in servers.values():
        server.remove()
    rows = [(name, f"{bursts[name]:.2f}", f"{rates[name]:,.0f}") for name in counts]
    header = ["The cluster has", "A burst of 500,000, to `nextval`", "IDs a millisecond, sustained"]
    return f"PostgreSQL {sandbox.version}, on {machine()}.\n\n{table(header, rows)}"


def check_report(sandbox: Sandbox) -> str:
    server = sandbox.server({"autovacuum": "off"})
    unanalyzed, analyzed = check.timings(server)
    server.remove()
    rows = [(schema, f"{unanalyzed[schema]:.2f}", f"{analyzed[schema]:.2f}") for schema in analyzed]
    header = ["Seconds in a new session", "Catalogs not analyzed", "Analyzed"]
    return f"PostgreSQL {sandbox.version}, on {machine()}.\n\n{table(header, rows)}"


def horizon_report(sandbox: Sandbox) -> str:
    server = sandbox.server(SETTINGS | horizon.SETTINGS)
    rows = horizon.ratios(server)
    server.remove()
    return f"PostgreSQL {sandbox.version}, on {machine()}.\n\n{ratio_table(rows)}"


def moves_report(sandbox: Sandbox) -> str:
    def measured(rows: int) -> dict[str, str]:
        server = sandbox.server(SETTINGS | {"synchronous_commit": "off"})
        costs = moves.costs(server, rows)
        server.remove()
        copy, move = (
            time / costs.insert_seconds for time in (costs.copy_seconds, costs.move_seconds)
        )
        return {
            "Longest wait of a write for a lock, in ms": f"{costs.during_move.lock_ms:.0f}",
            "Longest write, with the disk's stalls": f"{costs.during_move.write_ms:.0f}",
            "the same during the plain `INSERT`": f"{costs.during_insert.write_ms:.0f}",
            "Writers' rate while changes are logged, to no move": f"{costs.rates['on'][0]:.2f}",
            "the same with `synchronous_commit` off": f"{costs.rates['off'][0]:.2f}",
            "Writers' rate while changes are mirrored": f"{costs.rates['on'][1]:.2f}",
            "that with `synchronous_commit` off": f"{costs.rates['off'][1]:.2f}",
            "Time of the copy, to the plain `INSERT`": f"{copy:.2f}",
            "the same for the whole move": f"{move:.2f}",
            "WAL of the whole move, to the plain `INSERT`": f"{costs.wal_to_insert:.2f}",
            "Seconds for the whole move": f"{costs.move_seconds:.1f}",
            "Private memory of the moving session, in MB": f"{costs.memory_mb:.0f}",
        }

    columns = [measured(size) for size in moves.SIZES]
    rows = [(what, *(column[what] for column in columns)) for what in columns[0]]
    header = ["Rows", *(f"{size:,}" for size in moves.SIZES)]
    return f"PostgreSQL {sandbox.version}, on {machine()}.\n\n{table(header, rows)}"


def report(server: Server) -> tuple[str, Figures, Figures]:
    peers, peer_versions = install_peers(server)
    ns = measure.calls(server, peers)
    first = measure.first_calls(server)
    sizes = measure.index_bytes(server)
    tables = measure.key_tables(server, peers)
    inserts = [measure.inserts(server, tables, clients) for clients in (1, 2, 8)]
    lookups, prepared = measure.lookups(server)

    per_call = [
        (f"`{call}`", f"{cost:,.1f}", f"{first[call]:,.0f}" if call in first else "")
        for call, cost in ns.items()
    ]
    per_insert = [
        (
            f"`{call}`",
            *(f"{rate[call]:,.0f} ({rate[call] / rate[NEXTVAL]:.2f})" for rate in inserts),
        )
        for call in tables
    ]
    per_lookup = [(way, f"{lookups[way]:,.0f}", f"{prepared[way]:,.0f}") for way in lookups]
    sections = [
        f"PostgreSQL {server.sandbox.version}{peer_versions}, on {machine()}.\n",
        ratios(server, ns, first, lookups),
        table(["Call", "ns in a scan", "ns alone in a transaction"], per_call),
        table(
            ["Inserts a second (to `nextval`)", "1 client", "2 clients", "8 clients"], per_insert
        ),
        table(["Lookups a second, 128 partitions", "Planned each time", "Prepared"], per_lookup),
    ]
    return "\n".join(sections), ns, sizes


def write_section(title: str, text: str) -> None:
    before, heading, rest = PAGE.read_text().partition(f"## {title}\n")
    _, next_heading, after = rest.partition("\n## ")
    PAGE.write_text(f"{before}{heading}\n{text}{next_heading}{after}")


def write_docs(text: str, ns: Figures, sizes: Figures) -> None:
    write_section("Results", text)

    ours = {OURS, "gene_next(g)", "comb_uuid()", COUNTER}
    others = {NEXTVAL, "uuidv7()", "gen_random_uuid()", *PEERS.values()}
    costs = {call: cost for call, cost in ns.items() if call in ours | others}
    PAGE.with_suffix(".svg").write_text(bar_chart("Nanoseconds per call", costs, ours))

    # The table there starts each row with a call, and ends it with two measured cells.
    page = REPOSITORY / "docs/guide/ids.md"
    rows = [line.split(" | ") for line in page.read_text().splitlines()]
    for row in rows:
        if (call := row[0].strip("| `")) in sizes:
            row[-2:] = [f"{sizes[call]:.0f}", f"{ns[call] / ns[NEXTVAL]:.2f} |"]
    page.write_text("".join(" | ".join(row) + "\n" for row in rows))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--write", action="store_true", help="put the results into the docs")
    only = parser.add_mutually_exclusive_group()
    only.add_argument("--lanes", action="store_true", help="measure only bursts and floods")
    only.add_argument("--slow-disk", action="store_true", help="measure only the slow disk")
    only.add_argument("--check", action="store_true", help="measure only snowflake_check()")
    only.add_argument("--horizon", action="store_true", help="measure only the horizon")
    only.add_argument("--moves", action="store_true", help="measure only the moves")
    options = parser.parse_args()
    is_partial = any(
        [options.lanes, options.slow_disk, options.check, options.horizon, options.moves]
    )

    with Sandbox() as sandbox:
        duration = "six minutes" if options.moves else "a minute" if is_partial else "20 minutes"
        print(f"Measuring, for about {duration}.", file=sys.stderr)
        for title, section, is_chosen in [
            ("Results for lanes", lanes_report, options.lanes),
            ("Results on a slow disk", slow_disk_report, options.slow_disk),
            ("Results for snowflake_check", check_report, options.check),
            ("Results for the horizon", horizon_report, options.horizon),
            ("Results for moves", moves_report, options.moves),
        ]:
            if is_chosen or not is_partial:
                print(text := section(sandbox))
                if options.write:
                    write_section(title, text)
        if is_partial:
            return
        text, ns, sizes = report(sandbox.server(SETTINGS))
    print(text)
    print(table(["Key", "Index bytes a row"], [(f"`{key}`", f"{sizes[key]:.0f}") for key in sizes]))
    if options.write:
        write_docs(text, ns, sizes)


if __name__ == "__main__":
    main()
