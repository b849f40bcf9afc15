"""Random conditions on the times of IDs give the same rows with time_routing on and off.

Routing adds no error. It may spare one, as any plan does that reads fewer rows.
"""

import math
import random
import re
from collections import Counter

import psycopg
import pytest

from support.helpers import Session, link, settings

ZONES = [
    "UTC",
    "America/St_Johns",
    "America/Havana",
    "Pacific/Apia",
    "Australia/Lord_Howe",
    "X-150",
]
EXTREMES = ["infinity", "-infinity", "4714-11-25 BC", "294276-12-30", None]

# Each has conditions {c} on the time {t} of the ID x.id, where p is its snowflake_parse.
QUERIES = [
    "SELECT x.id FROM {table} x WHERE {c}",
    "SELECT x.id FROM {table} x WHERE ({c}) IS NOT TRUE",
    "SELECT x.id FROM {table} x WHERE x.id IS NOT NULL AND {c}",
    "SELECT x.id FROM {table} x, {parse} p WHERE {p}",
    "SELECT x.id, p.created_at FROM {table} x LEFT JOIN {parse} p ON {p}",
    "SELECT x.id FROM {table} x LEFT JOIN {parse} p ON x.n % 2 = 0 WHERE {p} OR x.n = 1",
    "SELECT x.id, e.n FROM edges e LEFT JOIN {table} x ON {e}",
    "SELECT x.id, e.n FROM {table} x LEFT JOIN edges e ON {e}",
    "SELECT x.id, e.n FROM edges e LEFT JOIN {table} x USING (n), {parse} p WHERE {p} OR e.n = 1",
    "SELECT x.id, e.n FROM {table} x FULL JOIN edges e ON x.n = e.n AND {e}",
    "SELECT e.n FROM edges e WHERE EXISTS (SELECT FROM {table} x WHERE {e})",
    "SELECT e.n FROM edges e WHERE NOT EXISTS (SELECT FROM {table} x WHERE {e})",
    "SELECT e.n, (SELECT count(*) FROM {table} x WHERE {e}) FROM edges e",
    "SELECT min({t}), max({t}) FROM {table} x WHERE {c}",
    "SELECT e.n, (SELECT max(x.id) FROM {table} x WHERE {e}) FROM edges e",
    "SELECT array(SELECT {t} FROM {table} x WHERE {c} ORDER BY 1 {direction} LIMIT 7)",
    "SELECT array(SELECT {t} FROM {table} x ORDER BY 1 {direction} LIMIT 7)",
    "SELECT array(SELECT x.id FROM {table} x ORDER BY {t} {direction}, x.id {tie} LIMIT 30)",
    "SELECT array(SELECT x.id FROM {table} x WHERE {c} OR x.n < 4 ORDER BY {t} {direction}, x.id {tie})",
    "SELECT array(SELECT x.id FROM {table} x, {parse} p ORDER BY p.created_at {direction}, x.id {tie})",
    "SELECT array(SELECT {t} FROM edges e LEFT JOIN {table} x ON {e} ORDER BY 1 {direction})",
    "SELECT x.id FROM {table} x WHERE {t} IS NULL OR {c}",
    "SELECT x.id FROM {table} x WHERE {c} AND EXISTS (SELECT FROM far y WHERE y.id::text > x.id::text)",
    "SELECT y.id FROM far y WHERE EXISTS (SELECT FROM {table} x WHERE {c} AND x.id::text > y.id::text)",
    "WITH gone AS (DELETE FROM plain x WHERE {c} RETURNING id) TABLE gone",
]
TABLES = ["plain", "keyed", "ranged", "ranged_keys", "united", "far", "spread"]
# Conditions on the time {0} whose value fails for some number {1}, and the guards that keep it out.
GUARDED = [
    "({1} = 2147483647 OR {0} > '2200-01-01Z'::timestamptz - {1} * interval '1 day')",
    "({1} < 9 AND {0}::date <= current_date + {1})",
    "({1} = 0 OR {0} < (SELECT to_timestamp(2e9 / {1})))",
    "({1} <> 0 AND {0} <@ tstzrange((SELECT to_timestamp(2e9 / {1})), NULL))",
    "({1} > 1 OR {0} >= (SELECT at FROM edges WHERE n <= {1}))",
    "({1} > 1 OR {0} >= (SELECT max(at) FROM edges WHERE n <= {1}))",
    "({1} = 0 OR {0} < (SELECT now() FROM spread WHERE 1 / {1} >= 0 LIMIT 1))",
    "(x.n < 0 AND {0} > now() + {1} * interval '1 day')",
    "{0} > now() - {1} * interval '1 day'",
]
DIRECTIONS = ["ASC", "DESC", "DESC NULLS LAST", "ASC NULLS FIRST"]


def custom_layout(rng):
    sequence, worker = rng.randint(1, 16), rng.randint(1, 12)
    time = rng.choice([64, 63, rng.randint(55, 62)]) - sequence - worker
    # Its last tick must be within the calendar.
    time = min(time, 52)
    ticks = [tick for tick in (1, 7, 10, 1000) if tick << time < 1 << 53]
    epoch = rng.choice([0, 1289097000000, rng.randint(1 << 39, 1 << 41)])
    return (
        f"time={time} worker={worker} sequence={sequence} tick={rng.choice(ticks)}ms epoch={epoch}"
    )


def ids_of(definition, rng):
    """Serial IDs, and both ends of ticks: around the first hour's end, the middle and the end."""
    fields = dict(item.split("=") for item in definition.split())
    bits = sum(int(size) for name, size in fields.items() if name not in ("tick", "epoch"))
    shift, count = bits - int(fields["time"]), 1 << int(fields["time"])
    somewhere = rng.randrange(count // 2)
    ticks = [0, 1, count // 2 - 1, count // 2, count - 1, *range(somewhere, somewhere + 3)]
    ticks += [rng.randrange(min(count, 1 << 27)) for _ in range(6)]
    length, unit = re.fullmatch(r"(\d+)(m?s)", fields.get("tick", "1ms")).groups()
    opening = math.ceil(3_600_000 / (int(length) * {"ms": 1, "s": 1000}[unit]))
    ticks += [opening - 1, opening]
    ids = {1, 42} | {tick << shift | low for tick in ticks for low in (0, (1 << shift) - 1)}
    return [id - (id >> 63 << 64) for id in sorted(ids)]


class Statements:
    """Makes statements, with some of their values as parameters."""

    def __init__(self, rng, layout, times):
        self.rng, self.times, self.parameters = rng, times, []
        self.layout = rng.choice(["", "", f", '{layout}'"])

    def value(self, sql_type):
        usual = self.times if self.rng.random() < 0.9 else EXTREMES
        text = self.rng.choice(["0", "1", "2", "2147483647", None] if sql_type == "int" else usual)
        literal = f"'{text}'::{sql_type}" if text else f"NULL::{sql_type}"
        if self.rng.random() < 0.5:
            return literal
        self.parameters.append(literal)
        return f"${len(self.parameters)}::{sql_type}"

    def condition(self, time, value, depth=2):
        pick = self.rng.choice
        operator = pick(["<", "<=", "=", ">=", ">", "<>"])
        sql_type = pick(["timestamptz", "timestamptz", "timestamp", "date"])
        brackets = pick(["[)", "[]", "(]", "()"])
        ends = pick(
            [
                "least({0}, {1}), greatest({0}, {1})",
                "NULL, coalesce({}, {})",
                "coalesce({}, {}), NULL",
            ]
        )
        forms = [
            lambda: pick(GUARDED).format(time, self.value("int")),
            lambda: f"{time} {operator} {value(sql_type)}",
            lambda: f"{value(sql_type)} {operator} {time}",
            lambda: f"{time} BETWEEN {value(sql_type)} AND {value('timestamptz')}",
            lambda: f"{time}::date {operator} {value('date')}",
            lambda: (
                f"{time} <@ tstzrange({ends.format(*map(value, ['timestamptz'] * 2))}, '{brackets}')"
            ),
        ]
        inner = [lambda: self.condition(time, value, depth - 1)] * 2
        forms += [
            lambda: f"({pick([' AND ', ' OR ']).join(part() for part in inner)})",
            lambda: f"NOT {inner[0]()}",
        ] * depth
        return pick(forms)()

    def statement(self):
        pick = self.rng.choice
        query, parse = pick(QUERIES), f"snowflake_parse(x.id{self.layout})"
        time = pick([f"snowflake_time(x.id{self.layout})", f"({parse}).created_at"])

        def in_join(sql_type):
            return pick([lambda: f"e.at::{sql_type}", lambda: self.value(sql_type)])()

        kinds = {"c": (time, self.value), "p": ("p.created_at", self.value), "e": (time, in_join)}
        conditions = {k: self.condition(*how) for k, how in kinds.items() if f"{{{k}}}" in query}
        direction = pick(DIRECTIONS)
        tie = pick([direction, direction.split()[0], pick(DIRECTIONS)])
        text = query.format(
            table=pick(TABLES), t=time, parse=parse, direction=direction, tie=tie, **conditions
        )
        arguments = f"({', '.join(self.parameters)})" if self.parameters else ""
        return text, arguments

    def cursor(self):
        """A block that deletes each row of a cursor, and a query that shows the rest."""
        pick = self.rng.choice
        table = pick(TABLES[:4])
        condition = self.condition(f"snowflake_time(x.id{self.layout})", self.value)
        variables = "".join(
            f"v{n} {it.split('::')[-1]} := {it};" for n, it in enumerate(self.parameters, 1)
        )
        query = f"SELECT FROM {table} x WHERE {condition.replace('$', 'v')} {pick(['', 'FOR UPDATE', 'LIMIT 99'])}"
        return (
            f"""SET LOCAL plan_cache_mode = force_{pick(["generic", "custom"])}_plan;
                   DO $$ DECLARE {variables} c CURSOR FOR {query};
                   BEGIN FOR r IN c LOOP DELETE FROM {table} WHERE CURRENT OF c; END LOOP; END $$""",
            f"TABLE {table}",
        )


def create_tables(session):
    link(session, "far", session.server)
    session.run(f"""
        CREATE TABLE plain (id bigint UNIQUE, n integer);
        CREATE TABLE edges (at timestamptz, n integer);
        CREATE TABLE ranged (LIKE plain INCLUDING ALL) PARTITION BY RANGE (id);
        CREATE TABLE ranged_1 PARTITION OF ranged FOR VALUES FROM (MINVALUE) TO (0);
        CREATE TABLE ranged_2 PARTITION OF ranged FOR VALUES FROM (0) TO ({1 << 40});
        CREATE TABLE ranged_3 PARTITION OF ranged FOR VALUES FROM ({1 << 40}) TO ({1 << 62});
        CREATE TABLE ranged_4 PARTITION OF ranged DEFAULT;
        CREATE TABLE keyed (id bigint PRIMARY KEY, n integer);
        CREATE TABLE ranged_keys (LIKE keyed INCLUDING ALL) PARTITION BY RANGE (id);
        CREATE TABLE ranged_keys_1 PARTITION OF ranged_keys FOR VALUES FROM (10) TO ({1 << 50});
        CREATE TABLE ranged_keys_2 PARTITION OF ranged_keys DEFAULT;
        CREATE FOREIGN TABLE far (id bigint, n integer) SERVER far OPTIONS (table_name 'plain');
        CREATE TABLE spread (LIKE plain) PARTITION BY RANGE (id);
        CREATE TABLE spread_1 PARTITION OF spread DEFAULT;
        INSERT INTO spread VALUES (NULL, 0);
        ALTER SERVER far OPTIONS (async_capable 'true', use_remote_estimate 'false');
        CREATE FOREIGN TABLE spread_2 PARTITION OF spread FOR VALUES FROM (0) TO ({1 << 40})
            SERVER far OPTIONS (table_name 'ranged_2');
        CREATE FOREIGN TABLE spread_3 PARTITION OF spread FOR VALUES FROM ({1 << 40}) TO ({1 << 62})
            SERVER far OPTIONS (table_name 'ranged_3');
        CREATE VIEW united AS SELECT 1::bigint AS id, 0 AS n UNION ALL TABLE ranged UNION ALL TABLE far
    """)


def fill(session, layout, rng):
    """Returns times on and around those of the IDs. It does nothing that would end a plan."""
    ids = ids_of(layout, rng)
    session.run("".join(f"DELETE FROM {table};" for table in [*TABLES[:4], "edges"]))
    session.run("INSERT INTO plain SELECT * FROM unnest(%s::int8[]) WITH ORDINALITY", [*ids, None])
    times = session.column(f"""
        INSERT INTO ranged TABLE plain;
        INSERT INTO keyed SELECT * FROM plain WHERE id IS NOT NULL;
        INSERT INTO ranged_keys TABLE keyed;
        SELECT (snowflake_time(id, '{layout}') + shift)::text FROM plain,
               unnest('{{0, 0, 1us, -1us, 1ms, -1ms, 5ms, -1day}}'::interval[]) AS shift
        WHERE id IS NOT NULL ORDER BY n, shift""")
    edges = [*rng.sample(times, 4), "infinity", None]
    session.run("INSERT INTO edges SELECT * FROM unnest(%s::timestamptz[]) WITH ORDINALITY", edges)
    return times


def outcome(session, setup, execute):
    """The rows, or the SQLSTATE."""
    try:
        session.run(f"BEGIN; {setup}")
        # psycopg can't read the latest times.
        result = session.connection.execute(execute).pgresult
        rows = [
            [result.get_value(r, c) for c in range(result.nfields)] for r in range(result.ntuples)
        ]
        return Counter(map(tuple, rows))
    except psycopg.DatabaseError as error:
        return error.sqlstate
    finally:
        session.run("ROLLBACK")


@pytest.mark.parametrize("seed", [1])
def test_time_routing_never_changes_a_result(box, seed, request):
    rng, server = random.Random(seed), box.server({"autovacuum": "off", "jit": "off"})
    on, off = Session(server), Session(server, options="-c snowflake_ext.time_routing=off")
    create_tables(on)
    layouts = on.column("SELECT definition FROM snowflake_layouts")
    layouts += [custom_layout(rng) for _ in range(10)]
    rng.shuffle(layouts)
    count = request.config.getoption("statements") // len(layouts)
    prepared, tally = [], Counter()
    for layout in layouts:
        server.reload(settings(layout=layout))
        times = fill(on, layout, rng)
        # Some plans that follow the setting were made under the layout before.
        prepared = [each for each in prepared if "time=" not in each[1]][-(count // 3) :]
        for _ in range(count):
            text, arguments = Statements(rng, layout, times).statement()
            name = f"p{tally['prepared']}"
            tally["prepared"] += 1
            prepared.append((f"EXECUTE {name}{arguments}", text, rng.choice(["generic", "custom"])))
            for session in (on, off):
                session.run(f"PREPARE {name} AS {text}")
        on.run(f"ALTER SERVER far OPTIONS (SET use_remote_estimate '{rng.random() < 0.3}')")
        for execute, text, mode in prepared:
            setup = f"""SET LOCAL plan_cache_mode = force_{mode}_plan; SET LOCAL TimeZone = '{rng.choice(ZONES)}';
                        SET LOCAL enable_seqscan = {rng.choice(["on", "off"])}"""
            expected, found = outcome(off, setup, execute), outcome(on, setup, execute)
            if isinstance(expected, Counter):
                assert found == expected, f"{layout}\n{setup};\n{text}\n{execute}"
                tally["compared"] += 1
                tally["routed"] += tally["compared"] <= 100 and "_id(" in on.plan(execute)
            else:
                assert isinstance(found, Counter) or found[:2] in ("21", "22", expected[:2]), text
                tally["spared" if isinstance(found, Counter) else "failed"] += 1
        for _ in range(count // 4):
            setup, shown = Statements(rng, layout, times).cursor()
            expected = outcome(off, setup, shown)
            if isinstance(expected, Counter):
                assert outcome(on, setup, shown) == expected, f"{layout}\n{setup}"
                tally["cursors"] += 1
    assert tally["compared"] > tally["prepared"] // 2 and tally["routed"] > 30, tally
    assert tally["failed"] and tally["cursors"], tally
