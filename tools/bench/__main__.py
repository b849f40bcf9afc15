"""Runs the benchmark, and prints its report as Markdown."""

import argparse
import os
import re
import sys
from pathlib import Path

from tools.bench import check, citus, horizon, lanes, measure, moves, planning, portable, slow_disk
from tools.bench.measure import COUNTER, NEXTVAL, OURS, Figures
from tools.bench.render import bar_chart, ratio_table, table
from tools.citus import is_installed as has_citus
from tools.sandbox import Sandbox, Server
from tools.system import REPOSITORY

PEERS = {"snowflake": "snowflake.nextval('peer')", "pg_snowid": "snowid_generate_int(1)"}
PAGE = REPOSITORY / "docs/reference/benchmarks.md"

# The reports that can be had alone: each one's option, its section of the page, and its subject.
PARTS = {
    "--lanes": (lanes.report, "Results for lanes", "bursts and floods"),
    "--slow-disk": (slow_disk.report, "Results on a slow disk", "the slow disk"),
    "--check": (check.report, "Results for snowflake_check", "snowflake_check()"),
    "--horizon": (horizon.report, "Results for the horizon", "the horizon"),
    "--moves": (moves.report, "Results for moves", "the moves"),
    "--portable": (portable.report, "Results for the portable edition", "the portable edition"),
    "--citus": (citus.report, "Results on Citus", "gene columns on Citus"),
}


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
    server.execute(f"CREATE SEQUENCE s; CREATE SEQUENCE peer; {measure.CREATE_USUAL}")
    return peers, "".join(f", {name} {available[name]}" for name in peers)


def ratios(server: Server, ns: Figures, first: Figures, lookups: Figures) -> str:
    by_key, by_other, unrouted = lookups.values()
    small_lease, large_lease = measure.leases(server).values()
    plain_hash, gene_hash = measure.hashing(server).values()
    few, many = measure.duplicates(server).values()
    rows = [
        ("`snowflake_next()` to `nextval`", ns[OURS] / ns[NEXTVAL]),
        ("the same with one call a transaction", first[OURS] / first[NEXTVAL]),
        ("an ID of `snowflake_next_many` to `nextval`", ns[measure.MANY] / ns[NEXTVAL]),
        ("`gene_shard` to the same in SQL", ns[measure.SHARD] / ns[measure.SHARD_IN_SQL]),
        ("`ketama_node` to `md5`", ns[measure.KETAMA] / ns[measure.MD5]),
        ("`snowflake_seal` to `md5`", ns[measure.SEAL] / ns[measure.MD5]),
        ("`snowflake_unseal` to `md5`", ns[measure.UNSEAL] / ns[measure.MD5]),
        ("`counter_next` to `nextval`", ns[COUNTER] / ns[NEXTVAL]),
        ("the same with 10,000 counters", ns[measure.CROWDED] / ns[NEXTVAL]),
        ("`counter_next` to `nextval`, one call a transaction", first[COUNTER] / first[NEXTVAL]),
        ("a lease of a billion to one of ten", large_lease / small_lease),
        ("lookup by the other key to one by the partition key", by_key / by_other),
        ("that lookup with `gene_routing` off to on", by_other / unrouted),
        ("hash join and aggregate, `gene_id_ops` to `int8_ops`", gene_hash / plain_hash),
        ("insert with a foreign key, `gene_id_ops` to `int8_ops`", measure.foreign_keys(server)),
        ("`snowflake_duplicates`, 3,000,000 rows to 300,000", many / few),
        *planning.ratios(server),
    ]
    if "uuidv7()" in ns:
        uuids = ns["comb_uuid()"] / ns["uuidv7()"]
        rows.insert(2, ("`comb_uuid()` to `uuidv7()`", uuids))
    return ratio_table(rows)


def report(server: Server) -> tuple[str, Figures, Figures]:
    peers, peer_versions = install_peers(server)
    ns = measure.calls(server, peers)
    first = measure.first_calls(server, peers)
    sizes = measure.index_bytes(server)
    tables = measure.key_tables(server, peers)
    inserts = [measure.inserts(server, tables, clients) for clients in (1, 2, 8)]
    lookups, prepared = measure.lookups(server)

    per_call = [
        (f"`{call}`", f"{cost:,.1f}", f"{first[call]:,.0f}" if call in first else "")
        for call, cost in ns.items()
    ]
    per_insert = [
        (f"`{call}`", *(f"{it[call]:,.0f} ({it[call] / it[NEXTVAL]:.2f})" for it in inserts))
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
    others = {NEXTVAL, "uuidv7()", "gen_random_uuid()", measure.USUAL, *PEERS.values()}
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
    for option, (_, _, subject) in PARTS.items():
        text = f"measure only {subject}"
        only.add_argument(option, dest="only", action="store_const", const=option, help=text)
    only.add_argument("--main", action="store_true", help="measure only the first section")
    options = parser.parse_args()
    named = [PARTS[options.only]] if options.only else []
    parts = named if named or options.main else PARTS.values()

    with Sandbox() as sandbox:
        long = {None: "20 minutes", "--moves": "six minutes", "--citus": "five minutes"}
        duration = "six minutes" if options.main else long.get(options.only, "a minute")
        print(f"Measuring, for about {duration}.", file=sys.stderr)
        for part, title, _ in parts:
            if part is citus.report and not has_citus(sandbox):
                print("This PostgreSQL has no Citus, so that is not measured.", file=sys.stderr)
                continue
            print(text := f"PostgreSQL {sandbox.version}, on {machine()}.\n\n{part(sandbox)}")
            sandbox.remove_servers()
            if options.write:
                write_section(title, text)
        if options.only:
            return
        text, ns, sizes = report(sandbox.server(measure.SETTINGS))
    print(text)
    print(table(["Key", "Index bytes a row"], [(f"`{key}`", f"{sizes[key]:.0f}") for key in sizes]))
    if options.write:
        write_docs(text, ns, sizes)


if __name__ == "__main__":
    main()
