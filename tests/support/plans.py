"""What a query's plan has read."""

import re


def partitions_read(session, query):
    """The numbers of the partitions that are scanned when `query` runs, which is rolled back."""
    return sorted(
        {int(name.rsplit("_")[-1]) for name in tables_read(session, query, r"[a-z]+_\d+")}
    )


def tables_read(session, query, pattern=r"\w+"):
    session.run("BEGIN")
    lines = session.column(f"EXPLAIN (ANALYZE, COSTS OFF, TIMING OFF) {query}")
    session.run("ROLLBACK")
    assert not any(
        "snowflake_internal" in re.sub(r"\w+\.(lowest|highest)_id", "", it) for it in lines
    )
    scans = [
        s for s in lines if "Scan" in s and "never executed" not in s and "Bitmap Index" not in s
    ]
    return sorted({name for line in scans for name in re.findall(rf" on ({pattern})\b", line)})


def nodes(session, query):
    (explained,) = session.value(f"EXPLAIN (ANALYZE, VERBOSE, FORMAT JSON) {query}")
    found = [explained["Plan"]]
    for node in found:
        found += node.get("Plans", [])
    return found


def rows_read(session, query):
    """How many rows the scans of tables came upon."""
    scans = [node for node in nodes(session, query) if "Relation Name" in node]
    return round(
        sum(
            (scan["Actual Rows"] + scan.get("Rows Removed by Filter", 0)) * scan["Actual Loops"]
            for scan in scans
        )
    )


def estimate(session, query):
    return nodes(session, query)[0]["Plan Rows"]


def tasks(session, query):
    """To how many shards Citus sends each part of a statement."""
    return [int(count) for count in re.findall(r"Task Count: (\d+)", session.plan(query))]
