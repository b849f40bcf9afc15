"""Each function that both editions have gives the same result, or the same SQLSTATE."""

import itertools
import random
import re

import pytest

from support.helpers import KEY_FORMS, Session, settings
from support.portable import beside
from tools import builds
from tools.system import REPOSITORY

COMPARE = """
    CREATE FUNCTION outcome(call text) RETURNS text LANGUAGE plpgsql AS $$
    BEGIN
        EXECUTE format('SELECT (%s)::text', call) INTO call;
        RETURN call;
    EXCEPTION WHEN OTHERS THEN
        RETURN 'error ' || SQLSTATE;
    END $$"""

IDS = [0, 1, -1, 2**63 - 1, -(2**63), 2**53, 2**53 - 1, 3_600_000 << 22, (3_600_000 << 22) - 1]
COUNTS = [0, 1, 2, 64, 4096, 4097, -1, 2**31 - 1, -(2**31)]
TIMES = ["infinity", "-infinity", "4714-11-24 BC", "294276-12-31 23:59:59.999999", "epoch",
         "1969-12-31 23:59:59.9995", "2010-11-04 01:42:54.657", "2010-11-04 01:42:54.6569",
         "2080-07-10 17:30:30.208", "2080-07-10 17:30:30.209", "10889-08-02 05:31:50.655",
         "10889-08-02 05:31:50.656"]  # fmt: skip
TEXTS = ["", " ", "é名🙂", "'\"%s\\", "x" * 300, "base32", " Base62\n", "\u00a0base32", "hex"]
SPACES = " \t\n\u00a0\u00ad\u200b\u2003\u2028\u2060\u3000\ufeff-\u2011\u2014\u2212_"


def text(value):
    return "'" + value.replace("'", "''") + "'::text"


class Inputs:
    """Seeded arguments by name, as SQL. A third of them are extreme."""

    def __init__(self, db):
        self.random = random.Random(25)
        self.presets = dict(db.rows("SELECT name, definition FROM snowflake_layouts"))

    def either(self, extremes, usual):
        return self.random.choice(extremes) if self.random.random() < 1 / 3 else usual

    def number(self):
        return self.random.getrandbits(self.random.choice([3, 8, 12, 24, 52, 59, 61, 63]))

    def layout(self):
        """As snowflake_layouts writes one. Some are invalid."""
        pick = self.random.choice
        names = pick([["worker"], ["datacenter", "machine"], ["gene", "worker"], []])
        fields = [f"{name}={pick([1, 4, 5, 10, 16, 31])}" for name in [*names, "sequence"]]
        self.random.shuffle(fields)
        epoch = pick([0, 1609459200000, -62135596800000, 253402300799999, 2021, "2021-02-28"])
        tick = pick(["1ms", "10ms", "7ms", "1s", "60s", "61s", "0ms"])
        time = pick([1, 28, 41, 42, 48, 62, 63])
        own = f"time={time} {' '.join(fields)} tick={tick} epoch={epoch}"
        name = pick(list(self.presets))
        usual = [name, self.presets[name], f" {name.upper()}, epoch = {epoch}", own, own]
        return self.either([*TEXTS, "twitter epoch=2021-02-29", "time=41"], pick(usual))

    def code(self):
        digits = self.random.choice(["0123456789ABCDEFGHJKMNPQRSTVWXYZ", "0189azAZilouILOU"])
        length = self.random.choice([11, 11, 13, 13, 12])
        characters = [self.random.choice("0078G"), *self.random.choices(digits, k=length - 1)]
        if self.random.random() < 0.4:
            characters.insert(self.random.randrange(length), self.random.choice(SPACES))
        return self.either(TEXTS, "".join(characters))

    def argument(self, name, type):
        if self.random.random() < 0.02:
            return f"NULL::{type}"
        if type == "bigint":
            small = self.random.randrange(40) if name in ("worker_id", "sequence") else None
            return f"({self.either(IDS, small or self.number())})::bigint"
        if type == "integer":
            return f"({self.either(COUNTS, self.random.randrange(1, 100))})::integer"
        if type == "uuid":
            digits = list(f"{self.random.getrandbits(128):032x}")
            digits[12], digits[16] = self.random.choice("116774"), self.random.choice("89ab7c")
            return (
                f"'{self.either(['0' * 32, 'f' * 12 + '7fffb' + 'f' * 15], ''.join(digits))}'::uuid"
            )
        if type != "text":
            seconds = self.random.uniform(0, 5e9)
            extremes = [f"'{time}'::timestamptz" for time in TIMES]
            return self.either(extremes, f"to_timestamp({seconds})")
        formats = self.either(TEXTS, self.random.choice(["base32", "base62"]))
        return text({"layout": self.layout(), "format": formats}.get(name, self.code()))


def differences(session, calls):
    """Those of the calls, in which @ stands for the schema, that the editions disagree on."""
    query = """SELECT call, outcome(replace(call, '@', 'public.')), outcome(replace(call, '@', 'p.'))
               FROM unnest(%s::text[]) AS call"""
    rows = session.rows(query, calls)
    return [row for row in rows if row[1] != row[2]], {row[1] for row in rows}


def random_calls(db, inputs, volatility, count):
    functions = db.rows(f"""
        SELECT proname, proargnames, proargtypes::regtype[]::text[] FROM pg_proc
        WHERE oid IN (SELECT snowflake_internal.shared_functions()) AND provolatile = '{volatility}'
        ORDER BY oid::regprocedure::text""")
    return [
        f"@{name}({', '.join(map(inputs.argument, names, types))})"
        for name, names, types in functions
        for _ in range(count)
    ]


@pytest.fixture
def both(db):
    beside(db).run("SELECT p.snowflake_configure(1)")
    db.run(COMPARE)
    return db


def test_the_declarations(both):
    query = """SELECT proname, pg_get_function_arguments(oid), pg_get_function_result(oid),
                      provolatile, proisstrict, proparallel = 's' AND proname <> 'comb_uuid'
               FROM pg_proc WHERE {} ORDER BY 1, 2""".format
    shared = both.rows(query("oid IN (SELECT snowflake_internal.shared_functions())"))
    public = "pronamespace = 'p'::regnamespace AND proname !~ '^snowflake_(_|configure)'"
    assert shared == both.rows(query(public))
    replacing = re.findall(
        r"(?m)^CREATE OR REPLACE FUNCTION (\w+)", builds.install_script(REPOSITORY)
    )
    assert sorted(replacing) == sorted(row[0] for row in shared)


def test_the_immutable_functions(both, request):
    count = request.config.getoption("statements") // 3
    found, outcomes = differences(both, random_calls(both, Inputs(both), "i", count))
    assert found[:10] == []
    assert {f"error {code}" for code in ("22023", "22003", "22008", "22P02")} < outcomes
    assert len(outcomes) > count * 4


def test_the_volatile_functions(both):
    calls = [f"left(@comb_uuid('{time}')::text, 15)" for time in TIMES]
    calls += [f"SELECT count(*) FROM @snowflake_next_many({n})" for n in [*COUNTS, "NULL"]]
    calls += [f"gene_shard(@gene_next({key}))" for key in [*IDS, "NULL"]]
    calls += ["(snowflake_parse(@snowflake_next())).worker_id"]
    calls += ["(snowflake_parse(@gene_next(1), 'gene')).worker_id"]
    calls += ["abs(extract(epoch FROM comb_time(@comb_uuid()) - clock_timestamp())) < 600"]
    assert differences(both, calls)[0] == []


def test_each_preset_as_the_setting(box):
    db = Session(box.server())
    db.run("CREATE ROLE alice LOGIN")
    alice, inputs = beside(db), Inputs(db)
    db.run(COMPARE)
    for preset in inputs.presets:
        db.server.reload(settings(layout=preset))
        alice.run("SELECT p.snowflake_configure(0, %s)", preset)
        assert differences(db.another(), random_calls(db, inputs, "s", 30))[0][:10] == [], preset


def test_the_portable_edition_reads_the_plainest_text_of_any_layout(both):
    inputs = Inputs(both)
    layouts = [
        "Leaf dc=3 worker=7",
        "js epoch=2020/1/2 8:00 +8",
        "tsid tick=1 min",
        "js epoch=86400000",
    ]
    query = """SELECT layout, outcome(format('snowflake_parse(1234567890123, %%L)', layout)),
                      outcome(format('p.snowflake_parse(1234567890123, %%L)', plainest))
               FROM unnest(%s::text[]) AS layout, snowflake_internal.portable_layout(layout)
               WHERE plainest IS NOT NULL"""
    rows = both.rows(query, layouts + [inputs.layout() for _ in range(300)])
    assert [row[0] for row in rows[:4]] == layouts
    assert [row for row in rows if row[1] != row[2]] == []


def trigger_outcomes(db, columns, arguments, rows):
    """What each edition's trigger makes of the rows: the gene of each ID, or the SQLSTATE."""
    for schema in ("public", "p"):
        db.run(f"""SET search_path = {schema}; CREATE TABLE t ({columns});
                   CREATE TRIGGER fill BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION gene_assign({arguments});
                   CREATE FUNCTION put(row_text text) RETURNS integer LANGUAGE plpgsql AS $$
                   DECLARE gene integer;
                   BEGIN
                       EXECUTE format('INSERT INTO {schema}.t %s RETURNING gene_shard("Id")', row_text) INTO gene;
                       RETURN gene;
                   END $$; RESET search_path""")
    found, outcomes = differences(db, [f"@put({text(row)})" for row in rows])
    db.run("DROP TABLE t, p.t; DROP FUNCTION put, p.put")
    assert found == [], columns
    return outcomes


def test_the_trigger_with_each_form_of_key(both):
    for (type, key, value), bound in itertools.product(KEY_FORMS, ["", '"Id" < 1000 OR']):
        rows = [
            f"SELECT NULL, {value} FROM (VALUES ({n})) AS v (n)" for n in (1, 4097, "NULL::int")
        ]
        columns = f'"Id" bigint, k {type}, CHECK ({bound} gene_matches("Id", {key}))'
        outcomes = trigger_outcomes(both, columns, "", [*rows, "VALUES (5)"])
        assert "error 23502" in outcomes
        assert any(outcome.isdigit() for outcome in outcomes)


def test_the_trigger_with_other_tables(both):
    both.run("CREATE DOMAIN ident AS bigint CHECK (VALUE <> 3)")
    rows = [f"(a, b) VALUES ({a}, {b})" for a in (1, 4, "NULL") for b in (1, 2, "NULL")]
    three = '"Id" bigint, a bigint, b integer'
    for columns, arguments in [
        (three, "'Id', b"),
        (three, "'Id', missing"),
        (three, "'Id'"),
        (three, "a, a"),
        (three, ""),
        ('"Id" integer, a bigint, b bigint', "'Id', a"),
        ('"Id" bigint, a bigint, b numeric', "'Id', b"),
        ('"Id" public.ident, a public.ident, b int', "'Id', a"),
        ('"Id" public.ident, a public.ident, b int, CHECK (gene_matches(id => "Id", key => a))', ""),
        (f'{three}, CHECK (gene_matches("Id", a)), CHECK (gene_matches("Id", b))', ""),
        (f'{three}, CHECK (gene_matches("Id", b)), CHECK (gene_matches(a, b))', ""),
        (f'{three}, CHECK (gene_matches("Id", gene_key_shard(b)))', ""),
        (f'{three}, CHECK (gene_matches("Id", gene_shard(a)) AND gene_matches(a, b * 0))', ""),
        (f'{three}, CHECK (a = 1 AND gene_matches("Id", a) OR a <> 1 AND gene_matches("Id", b))', ""),
    ]:  # fmt: skip
        trigger_outcomes(both, columns, arguments, rows)
