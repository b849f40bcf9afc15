"""Seeded schemas, each with an online change and the blocking statements that it stands for."""

import random

# What every database of these schemas has. The operators of citext are off the usual path.
COMMON = """CREATE SCHEMA ext; CREATE EXTENSION citext SCHEMA ext; GRANT USAGE ON SCHEMA ext TO PUBLIC;
            ALTER DEFAULT PRIVILEGES FOR ROLE alice GRANT SELECT ON TABLES TO carol"""

NAMES = ["t", "Order Items", 'a"b', "it's 100%", "select", "é$x$", "a.b: c", "x" * 40]
COLUMNS = ["id", "Id", "the key", "begin", "%1$s"]

# These use {id}, so ALTER TABLE reads them again.
ON_THE_KEY = [
    "ALTER TABLE {t} ADD CONSTRAINT mixed CHECK ({id} > 0 AND mail IS DISTINCT FROM 'NOBODY')",
    "ALTER TABLE {t} ADD CONSTRAINT pair UNIQUE (n, {id}) DEFERRABLE INITIALLY DEFERRED",
    "ALTER TABLE {t} ADD CHECK ({id} BETWEEN 0 AND 9000000000000000000 AND n >= 0)",
    "CREATE INDEX by_half ON {t} (({id} / 2)) WHERE status IN ('new', 'paid')",
]
# Each entry is one feature. {leaf} is the table or one of its partitions.
FEATURES = [
    "ALTER TABLE {t} ADD CONSTRAINT known CHECK (status IN ('new', 'paid', ') AND ('))",
    "ALTER TABLE {t} ADD CONSTRAINT within CHECK (n BETWEEN 0 AND 99 AND status <> '' OR n IS NULL)",
    "ALTER TABLE {t} ADD CONSTRAINT not_zed CHECK (mail IS DISTINCT FROM 'ZED')",
    "ALTER TABLE {t} ADD CONSTRAINT later CHECK (n > 3) NOT VALID",
    "CREATE INDEX open ON {t} (n) WHERE status IN ('new', 'x') AND n BETWEEN 1 AND 5",
    "CREATE INDEX by_mail ON {t} (NULLIF(mail, 'ANN'), lower(status) DESC) INCLUDE (n) WITH (fillfactor = 70)",
    "CREATE INDEX by_n ON {t} (n) TABLESPACE spare; COMMENT ON INDEX {s}.by_n IS 'it''s'",
    "CREATE STATISTICS {s}.both_of ON n, {id} FROM {t}; ALTER STATISTICS {s}.both_of SET STATISTICS 7",
    "ALTER TABLE {t} ALTER status SET DEFAULT 'new', ALTER mail SET STORAGE EXTERNAL",
    "ALTER TABLE {t} ALTER n SET DEFAULT pg_relation_size({t_text}::regclass)",
    "COMMENT ON TABLE {t} IS 'a\\b'; COMMENT ON COLUMN {t}.{id} IS '%s'",
    "GRANT SELECT, UPDATE (n) ON {t} TO bob WITH GRANT OPTION; REVOKE TRUNCATE ON {t} FROM alice",
    """ALTER TABLE {t} ENABLE ROW LEVEL SECURITY; GRANT SELECT ON {t} TO bob;
       CREATE POLICY not_ann ON {t} USING (mail IS DISTINCT FROM 'ANN' AND {id} > 0)""",
    """CREATE TABLE {o}.notes (k bigint, mail citext); INSERT INTO {o}.notes VALUES (1, 'ANN'), (404, 'x');
       ALTER TABLE {o}.notes ENABLE ROW LEVEL SECURITY; GRANT SELECT ON {t}, {o}.notes TO bob;
       CREATE POLICY seen ON {o}.notes AS PERMISSIVE FOR SELECT TO bob
           USING (EXISTS (SELECT FROM {t} AS x WHERE x.{id} = k AND CASE x.mail WHEN notes.mail THEN true END));
       COMMENT ON POLICY seen ON {o}.notes IS 'p'""",
    """CREATE VIEW {s}.v WITH (security_barrier) AS SELECT * FROM {t} WHERE status IN ('new', 'paid');
       CREATE VIEW {o}.w (k) AS SELECT max({id}) FROM {s}.v; GRANT SELECT (k) ON {o}.w TO bob;
       ALTER VIEW {s}.v ALTER n SET DEFAULT 1; COMMENT ON VIEW {s}.v IS 'v';
       CREATE RULE gone AS ON DELETE TO {s}.v DO INSTEAD UPDATE {t} AS x SET n = 0 WHERE x.{id} = OLD.{id}""",
    """CREATE VIEW {s}.same_mail AS SELECT a.{id} FROM {t} AS a
           JOIN (VALUES ('ANN'::citext)) AS b (mail) USING (mail) WHERE a.mail <> 'x'""",
    # This one is made without citext on the path, and so minds the case in USING.
    """SET search_path = public;
       CREATE VIEW {s}.exact_mail AS SELECT n FROM {t} AS a JOIN (VALUES ('ANN'::ext.citext)) AS b (mail)
           USING (mail) WHERE a.mail OPERATOR(ext.<>) 'x'; SET search_path = public, ext""",
    """CREATE MATERIALIZED VIEW {s}.sums WITH (fillfactor = 80) AS
           SELECT n, sum({id}) AS total, array_agg({id} ORDER BY {id}) AS ids FROM {t} GROUP BY n;
       CREATE UNIQUE INDEX one_n ON {s}.sums (n); ALTER MATERIALIZED VIEW {s}.sums CLUSTER ON one_n;
       COMMENT ON INDEX {s}.one_n IS 'i'; GRANT SELECT ON {s}.sums TO bob;
       CREATE VIEW {o}.top AS SELECT max(total) FROM {s}.sums""",
    """CREATE VIEW {s}.keys AS SELECT {id} AS k FROM {t};
       CREATE MATERIALIZED VIEW {o}.counted AS SELECT count(k) FROM {s}.keys;
       CREATE MATERIALIZED VIEW {o}.unfilled AS TABLE {s}.keys WITH NO DATA""",
    "CREATE MATERIALIZED VIEW {s}.mails AS SELECT DISTINCT n FROM {t} WHERE NULLIF(mail, 'ANN') IS NULL",
    """CREATE FUNCTION {s}.all_rows(lowest int DEFAULT 0) RETURNS SETOF {t} LANGUAGE sql STABLE ROWS 5
           AS $f$ SELECT * FROM {t} WHERE n >= $1 /* it's */ $f$;
       CREATE FUNCTION {s}.all_rows(text) RETURNS int RETURN 1;
       REVOKE ALL ON FUNCTION {s}.all_rows(int) FROM PUBLIC; COMMENT ON FUNCTION {s}.all_rows(int) IS 'f';
       CREATE VIEW {s}.from_function AS SELECT x.{id}, {s}.all_rows('a'::text) FROM {s}.all_rows() AS x""",
    """CREATE FUNCTION {o}.label(r {t}, more {t}[] DEFAULT NULL) RETURNS text STABLE RETURN (r).status;
       CREATE VIEW {s}.labels AS SELECT {o}.label(x) FROM {t} AS x;
       CREATE POLICY labelled ON {t} FOR DELETE USING ({o}.label({bare}.*) <> '')""",
    """CREATE FUNCTION {s}.highest() RETURNS bigint SECURITY DEFINER SET work_mem = '1MB'
           BEGIN ATOMIC SELECT max({id}) FROM {t} WHERE mail IS NOT DISTINCT FROM 'ANN'; END;
       CREATE PROCEDURE {s}.clear(k bigint) BEGIN ATOMIC DELETE FROM {t} WHERE {id} = k; END;
       CREATE VIEW {s}.calls AS SELECT {s}.highest()""",
    """CREATE TABLE {s}.history (k bigint);
       CREATE RULE kept AS ON UPDATE TO {t} WHERE OLD.n <> NEW.n DO ALSO INSERT INTO {s}.history VALUES (OLD.{id});
       CREATE RULE echo AS ON DELETE TO {s}.history DO ALSO DELETE FROM {t} WHERE {id} = OLD.k;
       ALTER TABLE {s}.history DISABLE RULE echo; COMMENT ON RULE kept ON {t} IS 'r'""",
    """CREATE TRIGGER same BEFORE UPDATE OF n ON {t} FOR EACH ROW WHEN (NEW.mail IS DISTINCT FROM OLD.mail)
           EXECUTE FUNCTION suppress_redundant_updates_trigger(); COMMENT ON TRIGGER same ON {t} IS 't'""",
    "RESET ROLE; CREATE PUBLICATION {p} FOR TABLE {t} WHERE ({id} > 1) WITH (publish_via_partition_root);"
    " ALTER PUBLICATION {p} OWNER TO alice; SET ROLE alice",
]
# What one table has of its own. A resharding needs all shards alike, and gets these on each.
OF_A_LEAF = [
    "ALTER TABLE {leaf} SET (fillfactor = 60, toast.autovacuum_enabled = off), ALTER n SET STATISTICS 5",
    "ALTER TABLE {leaf} REPLICA IDENTITY USING INDEX {leaf_key}, CLUSTER ON {leaf_key}",
    "ALTER INDEX {leaf_schema}.{leaf_key} SET (fillfactor = 50);"
    "ALTER INDEX {leaf_schema}.{leaf_key} SET TABLESPACE spare",
    "ALTER TABLE {leaf} SET TABLESPACE spare",
    "CREATE UNIQUE INDEX ON {leaf} (n, status, {id}); GRANT INSERT ON {leaf} TO bob",
    "ALTER TABLE {leaf} ALTER status SET NOT NULL, ADD CONSTRAINT own CHECK (status IN ('new', 'paid'))",
]
OBSTACLES = [
    "CREATE VIEW {s}.bad AS SELECT repeat('x', {id}) FROM {t}",
    "CREATE TABLE {s}.whole (r {t})",
    "CREATE MATERIALIZED VIEW {s}.whole AS SELECT x FROM {t} AS x",
    "ALTER TABLE {t} ADD CHECK (left('abc', {id}) IS NOT NULL)",
    "CREATE FUNCTION {s}.small(int) RETURNS bool RETURN true; CREATE POLICY small ON {t} USING ({s}.small({id}))",
    "CREATE FUNCTION {s}.dots() RETURNS text BEGIN ATOMIC SELECT repeat('.', {id}) FROM {t}; END",
    "RESET ROLE; CREATE VIEW {s}.foreign_view AS TABLE {t}; SET ROLE alice",
    "ALTER TABLE {t} ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY",
]


def quoted(name):
    return '"' + name.replace('"', '""') + '"'


def literal(text):
    return "'" + text.replace("'", "''") + "'"


class Schema:
    """`before` and then `online` must give what `blocking` gives. All are run by alice."""

    def __init__(self, seed):
        self.seed, self.dice = seed, (dice := random.Random(seed))
        self.goal = dice.choice(["widen"] * 4 + ["adopt", "move", "undo", "reshard", "reshard"])
        self.name, self.column = dice.choice(NAMES), dice.choice(COLUMNS)
        s, o, bare = f"s{seed}", quoted(f"Other {seed}"), quoted(self.name)
        self.table = f"{s}.{bare}"
        self.words = {"s": s, "o": o, "p": f"p{seed}", "t": self.table, "bare": bare}
        self.words |= {"id": quoted(self.column), "t_text": literal(self.table)}
        self.schemas = [s, o]
        self.path = dice.choice(["public", "public, ext", f"{s}, ext, public", f"{o}, public"])
        self.tablespace = dice.choice(["''", "spare"])

        self.is_moved = self.goal in ("move", "undo")
        self.layout = (
            "genes" if self.goal == "reshard" else dice.choice(["plain", "plain", "ranges"])
        )
        self.key = dice.choice(["serial", "int GENERATED ALWAYS AS IDENTITY", "smallint"])
        self.children = (
            [] if self.layout == "plain" and dice.random() < 0.3 else self.pick_children()
        )
        # No ALTER TABLE changes a partition key, so none would read those again.
        self.early = self.some(ON_THE_KEY[: 2 if self.layout == "ranges" else None])
        self.late, self.of_leaves = self.some(FEATURES), self.some(OF_A_LEAF)
        self.is_refused = self.goal in ("widen", "adopt") and dice.random() < 0.15
        if self.is_refused:
            self.late.append(dice.choice(OBSTACLES))
            # A smallint has a cast to integer there, which is kept.
            self.key = self.key.replace("smallint", "int")
        # A published column takes three steps.
        self.goal = (
            "widen" if self.goal == "adopt" and "PUBLICATION" in str(self.late) else self.goal
        )
        self.old_count, self.new_count = dice.sample([1, 2, 3, 4], 2)
        self.shards_schema = dice.choice(self.schemas)
        # PostgreSQL would cut the names of those indexes at another place than we do.
        self.has_divided_shards = dice.random() < 0.4 and len(self.name) < 40

    def some(self, choices):
        share = self.dice.choice([0.1, 0.3, 0.6])
        return [each for each in choices if self.dice.random() < share]

    def pick_children(self):
        kinds = ["keyed", "keyless", "partitioned", "mixed key", "self"]
        return self.dice.sample(kinds, self.dice.choice([1, 1, 2]))

    def fill(self, template, **more):
        return template.format(**self.words | more)

    def leaves(self, count):
        """The schema and the name of each table that has rows."""
        s, o = self.schemas
        parts = (
            [(s, "_low"), (o, "_high")] if self.has_divided_shards else [(self.shards_schema, "")]
        )
        return {
            "plain": [(s, self.name)],
            "ranges": [(s, "low"), (o, "high")],
            "genes": [(home, f"{self.name}_{n}{end}") for n in range(count) for home, end in parts],
        }[self.layout]

    def divided_shards(self, count):
        leaves = (f"{schema}.{quoted(name)}" for schema, name in self.leaves(count))
        for n in range(count):
            shard = f"{self.shards_schema}.{quoted(f'{self.name}_{n}')}"
            yield f"""CREATE TABLE {shard} PARTITION OF {{t}} FOR VALUES WITH (MODULUS {count}, REMAINDER {n})
                          PARTITION BY RANGE ({{id}});
                      CREATE TABLE {next(leaves)} PARTITION OF {shard} FOR VALUES FROM (0) TO (4);
                      CREATE TABLE {next(leaves)} PARTITION OF {shard} DEFAULT"""

    def tables(self, type, count):
        """The tables with their rows. A partition key has its last type from the start."""
        key = self.key
        if self.layout == "genes":
            key = "bigint"
        elif self.layout == "ranges":
            key = {"serial": type.replace("int", "serial") if type == "int" else "bigserial"}.get(
                key, type
            )
        by = {
            "plain": "",
            "ranges": "PARTITION BY RANGE ({id})",
            "genes": "PARTITION BY HASH ({id} gene_key_ops)",
        }
        yield "CREATE SCHEMA {s}; CREATE SCHEMA {o}; GRANT USAGE ON SCHEMA {s}, {o} TO bob"
        yield f"""CREATE TABLE {{t}} (gone int, {{id}} {key} PRIMARY KEY, n int NOT NULL, status varchar(9),
                                      mail citext) {by[self.layout]}; ALTER TABLE {{t}} DROP gone"""
        if self.layout == "ranges":
            yield "CREATE TABLE {s}.low PARTITION OF {t} FOR VALUES FROM (0) TO (4)"
            yield f"""CREATE TABLE {{o}}.high (mail citext, status varchar(9), n int CONSTRAINT has_n NOT NULL,
                                               {{id}} {type} NOT NULL);
                      ALTER TABLE {{t}} ATTACH PARTITION {{o}}.high DEFAULT"""
        elif self.layout == "genes" and self.has_divided_shards:
            yield from self.divided_shards(count)
        elif self.layout == "genes":
            yield f"SELECT gene_partition({{t_text}}, {count})"
            for schema, name in self.leaves(count):
                if schema != self.schemas[0]:
                    yield f"ALTER TABLE {{s}}.{quoted(name)} SET SCHEMA {{o}}"
        yield """INSERT INTO {t} OVERRIDING SYSTEM VALUE
                 SELECT g, g % 3, (ARRAY['new', 'paid'])[1 + g % 2], (ARRAY['ann', 'Bob', NULL])[1 + g % 3]
                 FROM generate_series(1, 7) AS g"""

        narrow = "bigint" if self.layout == "genes" else "int"
        reference = f"k {narrow} REFERENCES {{t}} ON DELETE CASCADE"
        for kind in self.children:
            yield {
                "keyed": f"CREATE TABLE {{s}}.child ({reference} PRIMARY KEY)",
                "keyless": f"CREATE TABLE {{o}}.child ({reference} DEFERRABLE)",
                "partitioned": f"""CREATE TABLE {{s}}.parts ({reference}, d int PRIMARY KEY DEFAULT 0)
                                       PARTITION BY LIST (d);
                                   CREATE TABLE {{o}}.rest PARTITION OF {{s}}.parts DEFAULT""",
                "mixed key": f"CREATE TABLE {{s}}.tags ({reference}, tag citext DEFAULT 'a', PRIMARY KEY (k, tag))",
                "self": f"ALTER TABLE {{t}} ADD k {narrow} REFERENCES {{t}}",
            }[kind]
            if kind != "self":
                yield f"INSERT INTO {self.child(kind)} VALUES (2)"
        yield from self.early

    def child(self, kind):
        names = {"keyed": "{s}.child", "keyless": "{o}.child", "partitioned": "{s}.parts"}
        return (names | {"mixed key": "{s}.tags", "self": "{t}"})[kind]

    def furnishings(self, count):
        yield from map(self.fill, self.late)
        for schema, name in self.leaves(count)[-1 if self.layout == "ranges" else 0 :]:
            leaf = {
                "leaf": f"{schema}.{quoted(name)}",
                "leaf_schema": schema,
                "leaf_key": quoted(f"{name}_pkey"),
            }
            yield from (self.fill(each, **leaf) for each in self.of_leaves)

    def target(self):
        """A wide table in another schema, with things of its own that an undo must bring back."""
        if self.layout == "ranges":
            return """CREATE TABLE {o}.wide ({id} bigint, n int, status varchar(9), mail citext%s)
                          PARTITION BY RANGE ({id});
                      CREATE TABLE {o}.a PARTITION OF {o}.wide FOR VALUES FROM (0) TO (4);
                      CREATE TABLE {o}.b (LIKE {o}.high);
                      ALTER TABLE {o}.b ALTER {id} TYPE bigint, ALTER n DROP NOT NULL;
                      ALTER TABLE {o}.wide ATTACH PARTITION {o}.b DEFAULT""" % (
                ", k int" * ("self" in self.children)
            )
        return """CREATE TABLE {o}.wide (LIKE {t} INCLUDING DEFAULTS INCLUDING IDENTITY);
                  ALTER TABLE {o}.wide ALTER {id} TYPE bigint, ADD PRIMARY KEY ({id})"""

    def before(self):
        yield from map(self.fill, self.tables("int", self.old_count))
        yield from self.furnishings(self.old_count)
        if self.is_moved:
            yield self.fill(self.target())

    def online(self):
        table, column = literal(self.table), literal(self.column)
        move = f"CALL snowflake_move({table}, {literal(self.fill('{o}.wide'))})"
        return {
            "widen": [f"CALL snowflake_widen({table}, {column})"],
            "adopt": [f"CALL snowflake_adopt_online({table}, {column})"],
            "move": [move, f"CALL snowflake_move_finish({table})"],
            "undo": [move, f"CALL snowflake_move_undo({table})"],
            "reshard": [f"CALL gene_reshard({table}, {self.new_count})"],
        }[self.goal]

    def blocking(self):
        """ALTER TABLE refuses while there are views and the like, so those come after it."""
        if self.is_refused or self.goal == "undo":
            yield from self.before()
            return
        yield from map(self.fill, self.tables("bigint", self.new_count))
        if self.layout == "plain":
            yield self.fill("ALTER TABLE {t} ALTER {id} TYPE bigint")
        if self.key == "serial" and self.layout != "genes":
            type = "integer" if self.goal == "adopt" else "bigint"
            sequence = f"pg_get_serial_sequence({literal(self.table)}, {literal(self.column)})"
            yield f"DO $do$ BEGIN EXECUTE 'ALTER SEQUENCE ' || {sequence} || ' AS {type}'; END $do$"
        if self.goal in ("widen", "adopt"):
            for kind in self.children:
                yield self.fill(f"ALTER TABLE {self.child(kind)} ALTER k TYPE bigint")
        yield from self.furnishings(self.new_count)
        if self.goal == "adopt":
            yield f"SELECT snowflake_adopt({literal(self.table)}, {literal(self.column)}, false)"
