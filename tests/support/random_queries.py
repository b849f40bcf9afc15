"""Random statements on tables with the columns order_id, user_id, tenant, token and x."""

import random

KEYS = ["order_id", "user_id"] * 3 + ["tenant", "token"]
PARAMETERS = {"user_id": "$1", "x": "$1", "order_id": "$2", "tenant": "$3", "token": "$4"}
TYPES = {"user_id": "int", "x": "int", "order_id": "bigint", "tenant": "varchar", "token": "uuid"}


class Queries:
    """`constants` has some values of each column. Rows are inserted only into `with_default`."""

    def __init__(self, seed, tables, with_default, constants):
        self.random = random.Random(seed)
        self.tables, self.with_default, self.constants = tables, with_default, constants
        self.aliases = 0

    def pick(self, *choices):
        choice = self.random.choice(choices)
        return choice() if callable(choice) else choice

    def constant(self, column):
        value = self.pick(*self.constants[column])
        return f"({value})" if isinstance(value, int) else f"'{value}'::{TYPES[column]}"

    def prepared(self, statement):
        """Statements that prepare it and that execute it."""
        columns = ["user_id", "order_id", "tenant", "token"]
        types, values = ", ".join(map(TYPES.get, columns)), ", ".join(map(self.constant, columns))
        return f"PREPARE q ({types}) AS {statement}", f"EXECUTE q({values})"

    def value(self, column):
        fixed = self.constant(column)
        casts = {"tenant": ["text"], "token": []}.get(column, ["bigint", "numeric"])
        parameter = PARAMETERS[column]
        return self.pick(*[fixed] * 4, *[parameter] * 3, f"(SELECT {fixed})", "NULL",
                         f"{parameter}::text::{TYPES[column]}",
                         *(f"{fixed}::{cast}" for cast in casts))  # fmt: skip

    def key(self, alias):
        """An expression that has a gene in its low bits: of a row's column, or else of a value."""
        name = self.pick(*KEYS)
        subject = f"{alias}.{name}" if alias else self.pick(self.constant(name), PARAMETERS[name])
        forms = {"order_id": ["gene_shard({})", "{}"], "user_id": ["{}", "{}", "gene_hash({})"]}
        return self.pick(*forms.get(name, ["gene_hash({})"])).format(subject)

    def on_genes(self, scope):
        alias, shards = self.pick(*scope), self.pick(1, 2, 3, 4, 6, 8, 4096)
        shard = self.pick(f"gene_shard({alias}.order_id, {shards})",
                          f"gene_key_shard({self.key(alias)}, {shards})")  # fmt: skip
        order = self.pick(self.constant("order_id"), "$2")
        return self.pick(
            f"{shard} = {self.value('x')}",
            f"{shard} IN ({self.value('x')}, {self.value('x')})",
            f"{shard} = gene_key_shard({self.key(None)}, {self.pick(shards, shards, 2, 12)})",
            f"gene_matches({alias}.order_id, {self.key(self.pick(None, None, *scope))})",
            f"gene_matches({order}, {self.key(alias)})",
        )

    def guarded(self, alias):
        """A condition whose value can fail, behind one that no row passes.

        None compares a partition key, for which PostgreSQL itself would work the value out early.
        """
        value = self.pick("6 / $1", "generate_series(0, $1)", "6 / (0 * $1)")
        risky, safe = self.pick(
            (f"{alias}.tenant = (SELECT 'é' || {value})", f"{alias}.tenant = 'é1'"),
            (f"gene_key_shard({alias}.user_id, 4) = 6 / $1", f"{alias}.user_id = 1"),
            (f"gene_matches({alias}.order_id, (SELECT {value}))", f"{alias}.user_id = 1"),
            (f"gene_key_shard({alias}.user_id, 4) = (SELECT {value})", f"{alias}.user_id = 1"),
        )
        return f"((({alias}.x = 99) IS TRUE AND {risky}) OR {safe})"

    def condition(self, scope, depth=2):
        name = self.pick(*KEYS, "x")
        column, other = (f"{self.pick(*scope)}.{name}" for _ in range(2))
        value, sql_type = self.value(name), TYPES[name]
        array = self.pick(f"ARRAY[]::{sql_type}[]", f"ARRAY[{value}::{sql_type}]")
        simple = [
            *[f"{column} = {value}", f"{value} = {column}"] * 2,
            *[f"{column} = {other}"] * 2,
            *[lambda: self.on_genes(scope)] * 3,
            f"{self.pick(*scope)}.user_id = {self.pick(*scope)}.x",
            f"{column} {self.pick('IN', 'IN', 'NOT IN')} ({value}, {self.value(name)})",
            f"{column} = {self.pick('ANY', 'ALL')} ({array})",
            f"{column} {self.pick('<>', '>=', '<', 'IS NOT DISTINCT FROM')} {value}",
            f"{column} IS NULL",
            lambda: self.guarded(self.pick(*scope)),
            f"coalesce({column}, {self.constant(name)}) = {value}",
        ]
        if depth == 0 or self.random.random() < 0.5:
            return self.pick(*simple)

        def inner():
            return self.condition(scope, depth - 1)

        def subquery(select):
            source, aliases = self.source(0, [])
            where = self.condition(aliases * 2 + scope, depth - 1)
            return f"(SELECT {aliases[0]}.{select} FROM {source} WHERE {where})"

        return self.pick(
            *[lambda: f"({inner()} AND {inner()})"] * 3,
            *[lambda: f"({inner()} OR {inner()})"] * 2,
            lambda: f"NOT ({inner()})",
            lambda: f"({inner()}) IS NOT TRUE",
            lambda: f"{self.pick('', 'NOT ')}EXISTS {subquery('x')}",
            lambda: f"{column} {self.pick('IN', 'NOT IN')} {subquery(name)}",
        )

    def source(self, depth, lateral):
        """A FROM item, and the aliases in it."""
        if depth and self.random.random() < 0.7:
            left, lefts = self.source(depth - 1, lateral)
            kind = self.pick("", "", "LEFT", "LEFT", "RIGHT", "FULL")
            right, rights = self.source(depth - 1, lefts if kind in ("", "LEFT") else [])
            name = self.pick(*KEYS)
            on = f"{self.pick(*lefts)}.{name} = {self.pick(*rights)}.{name}"
            if self.random.random() < 0.6:
                on += f" AND {self.condition(lefts + rights, 0)}"
            return f"({left} {kind} JOIN {right} ON {on})", lefts + rights
        self.aliases += 1
        alias, table = f"a{self.aliases}", self.pick(*self.tables)
        if self.random.random() < 0.25:
            where = self.condition(["s", "s", *lateral], 0)
            rest = self.pick("", "", "OFFSET 0", f"UNION ALL TABLE {self.pick(*self.tables)}")
            table = f"{'LATERAL' * bool(lateral)} (SELECT * FROM {table} s WHERE {where} {rest})"
        return f"{table} {alias}", [alias]

    def insert(self, table, source, aliases):
        columns = ["user_id", "tenant", "token"]
        names, where = ", ".join(columns), self.condition(aliases)
        selected = ", ".join(f"{self.pick(*aliases)}.{name}" for name in columns)

        def line(*more):
            return f"({', '.join([*map(self.value, columns), *more])})"

        return self.pick(
            f"INSERT INTO {table} ({names}) VALUES {line()}",
            f"INSERT INTO {table} ({names}) VALUES {line()}, {line()}",
            f"INSERT INTO {table} ({names}, order_id) VALUES {line('DEFAULT')}, {line('DEFAULT')}",
            f"INSERT INTO {table} ({names}) SELECT {selected} FROM {source} WHERE {where}",
            f"""MERGE INTO {table} w USING (SELECT {selected} FROM {source} WHERE {where}) s
                ON w.user_id = s.user_id AND {self.condition(["w"], 0)}
                WHEN NOT MATCHED THEN INSERT ({names}) VALUES (s.user_id, s.tenant, s.token)""",
        )

    def statement(self):
        """A statement, and a query that shows what it has inserted, if anything."""
        source, aliases = self.source(self.pick(0, 1, 1, 2), [])
        if self.random.random() < 0.15:
            table = self.pick(*self.with_default)
            shown = f"SELECT gene_shard(order_id), user_id, tenant, token FROM {table}"
            return self.insert(table, source, aliases), shown
        table = self.pick(*self.tables)
        where, write_where = self.condition(aliases), self.condition(["w", "w", *aliases])
        return self.pick(
            *[f"SELECT * FROM {source} WHERE {where}"] * 5,
            f"SELECT * FROM {source}",
            f"UPDATE {table} w SET x = 9 FROM {source} WHERE {write_where} RETURNING w.*",
            f"DELETE FROM {table} w USING {source} WHERE {write_where} RETURNING w.*",
        ), None
