"""Random statements on the shop of gene_columns.py, and their comparison with plain tables."""

import random
from collections import Counter

import psycopg

from support.gene_columns import ROWS, SHOP

# The columns of each source, and what they hold: a user, an order, an item or a number.
SOURCES = {
    "users": {"id": "user"},
    "orders": {"id": "order", "user_id": "user", "n": "number"},
    "items": {"id": "item", "order_id": "order", "n": "number"},
    "sales": {"sale": "order", "user_id": "user", "n": "number"},
}
SUBQUERIES = [
    "SELECT {columns} FROM {source} WHERE {test}",
    "SELECT DISTINCT {columns} FROM {source} WHERE {test}",
    "SELECT {columns} FROM {source} WHERE {test} GROUP BY {columns}",
    "SELECT {columns} FROM {source} WHERE {test} ORDER BY {columns} LIMIT 3",
    "SELECT {columns} FROM {source} WHERE {test} ORDER BY {columns} OFFSET 1",
    "SELECT DISTINCT ON ({last}) {columns} FROM {source} WHERE {test} ORDER BY {last}, {columns}",
    "SELECT {columns} FROM {source} WHERE {test} UNION ALL SELECT {columns} FROM {source} WHERE {other}",
    "SELECT {columns} FROM {source} WHERE {test} GROUP BY ROLLUP ({columns})",
    "SELECT {columns}, rank() OVER (ORDER BY {columns}) AS place FROM {source} WHERE {test}",
]  # fmt: skip
JOINS = ["JOIN"] * 3 + ["LEFT JOIN"] * 2 + ["RIGHT JOIN", "FULL JOIN"]


class Statements:
    def __init__(self, seed):
        self.rng = random.Random(seed)
        self.parameters, self.aliases, self.made = [], 0, 0

    def raw_value(self, kind):
        # A few users, so that conditions meet. The last has the gene of the first.
        user = self.rng.choice([1, 2, 5, 7, 40, 4097])
        order = self.rng.choice([1, 2]) << 22 | user % 4096 << 10
        number = self.rng.choice([1, 2])
        return {"user": user, "order": order, "item": order + number, "number": number}[kind]

    def value(self, kind):
        value = self.raw_value(self.rng.choice([kind] * 12 + ["user", "order"]))
        form = self.rng.choice(
            ["{}"] * 6 + ["$"] * 4 + ["'{}'::bigint", "{} + 0", "NULL::int", "-{}"]
        )
        if form != "$":
            return form.format(value)
        self.parameters.append(value)
        return f"${len(self.parameters)}"

    def column(self, sources, kind=None):
        found = [
            (f"{alias}.{name}", it) for alias, columns in sources for name, it in columns.items()
        ]
        return self.rng.choice([each for each in found if each[1] == kind] or found)

    def equality(self, these, those):
        left, kind = self.column(these, self.rng.choice(["user", "order", "order"]))
        right, _ = self.column(those, self.rng.choice([kind] * 15 + ["item"]))
        return " = ".join(self.rng.sample([left, right], 2))

    def test(self, sources, depth=0):
        column, kind = self.column(sources)
        forms = ["="] * 6 + ["IN", "IN", "<>", "null", "true"]
        match self.rng.choice(
            forms + ["AND", "AND", "OR", "NOT", "EXISTS", "subquery"] * (depth < 2)
        ):
            case "=" | "<>" as operator:
                return f"{column} {operator} {self.value(kind)}"
            case "IN":
                return f"{column} IN ({self.value(kind)}, {self.value(kind)})"
            case "null":
                return f"{column} IS {self.rng.choice(['', 'NOT '])}NULL"
            case "AND" | "OR" as word:
                return f"({self.test(sources, depth + 1)} {word} {self.test(sources, depth + 1)})"
            case "NOT":
                return f"NOT ({self.test(sources, depth + 1)})"
            case "EXISTS":
                text, inner = self.source(2)
                test = f"{self.equality(sources, [inner])} AND {self.test([inner], 2)}"
                return f"{self.rng.choice(['', 'NOT '])}EXISTS (SELECT FROM {text} WHERE {test})"
            case "subquery":
                text, inner = self.source(2)
                result = self.column([inner], kind)[0]
                limit = self.rng.choice(["", "", "ORDER BY 1 LIMIT 2"])
                query = f"SELECT {result} FROM {text} WHERE {self.test([inner], 2)} {limit}"
                return f"{column} {self.rng.choice(['', '', 'NOT '])}IN ({query})"
        return "true"

    def source(self, depth=0):
        """Its text, and its alias with its columns."""
        self.aliases += 1
        alias, name = f"t{self.aliases}", self.rng.choice(list(SOURCES))
        if depth > 1 or self.rng.random() < 0.7:
            return f"{name} {alias}", (alias, SOURCES[name])
        text, inner = self.source(depth + 1)
        form = self.rng.choice(SUBQUERIES)
        names = [name for name in inner[1] if name != "place"]
        tests = {key: self.test([inner], 1) for key in ("test", "other") if f"{{{key}}}" in form}
        query = form.format(columns=", ".join(names), last=names[-1], source=text, **tests)
        columns = {name: inner[1][name] for name in names} | (
            {"place": "number"} if "place" in form else {}
        )
        return f"({query}) {alias}", (alias, columns)

    def select(self):
        text, first = self.source()
        sources = [first]
        for _ in range(self.rng.choice([0, 1, 1, 2])):
            more, new = self.source()
            join, on = self.rng.choice(JOINS), self.equality(sources, [new])
            sources.append(new)
            if join != "FULL JOIN" and self.rng.random() < 0.3:
                on += f" AND {self.test(sources, 1)}"
            text = f"{text} {join} {more} ON {on}"
        columns = ", ".join(f"{alias}.{name}" for alias, names in sources for name in names)
        return f"SELECT {columns} FROM {text} WHERE {self.test(sources)}"

    def write(self):
        table = self.rng.choice(["orders", "items"])
        own = [("t", SOURCES[table])]
        self.made += 1
        user, order = self.rng.choice([1, 2, 5, 7]), self.raw_value("order")
        upsert = "ON CONFLICT (id) DO UPDATE SET n = excluded.n RETURNING id, n"
        match self.rng.choice(["UPDATE", "UPDATE", "DELETE", "order", "item", "item"]):
            case "UPDATE":
                return f"UPDATE {table} t SET n = 3 - n WHERE {self.test(own)} RETURNING id, n"
            case "DELETE":
                lookup = f"id = {self.value(SOURCES[table]['id'])}"
                return f"DELETE FROM {table} t WHERE {lookup} AND {self.test(own)} RETURNING id"
            case "order":
                return f"INSERT INTO orders VALUES ({self.made % 2 + 1 << 22 | user << 10}, {user}, 1) {upsert}"
        return f"INSERT INTO items SELECT id + {self.made % 3 + 1}, id, n FROM orders WHERE id = {order} {upsert}"

    def next(self):
        """A statement, and the values of its parameters."""
        self.parameters = []
        return self.write() if self.rng.random() < 0.2 else self.select(), self.parameters


def plain_shop(session):
    """A session on the same shop without gene columns."""
    session.run("CREATE SCHEMA plain")
    plain = session.another(options="-c search_path=plain,public")
    plain.run(f"{SHOP}; {ROWS}")
    return plain


def outcome(session, statement, values):
    """The rows in some order, or the error."""
    try:
        if values:
            session.run(
                f"DEALLOCATE ALL; PREPARE p ({', '.join(['bigint'] * len(values))}) AS {statement}"
            )
            statement = f"EXECUTE p({', '.join(map(str, values))})"
        return Counter(session.rows(statement))
    except psycopg.Error as error:
        return f"{error.sqlstate} {error}"


def compare(sessions, plain, count, seed, unrouted=None):
    """Runs each statement in one of the sessions, and on the plain tables. Returns a tally.

    Citus can't run every query. One is passed over if it fails in the session `unrouted` too.
    """
    statements, tally = Statements(seed), Counter()
    while tally["empty"] + tally["rows"] < count:
        statement, values = statements.next()
        ours = outcome(statements.rng.choice(sessions), statement, values)
        if (
            isinstance(ours, str)
            and unrouted
            and isinstance(outcome(unrouted, statement, values), str)
        ):
            tally["refused"] += 1
            continue
        assert isinstance(ours, Counter), f"{ours}\n{statement}\n{values}"
        assert ours == outcome(plain, statement, values), f"{statement}\n{values}"
        tally["rows" if ours else "empty"] += 1
    for table, columns in SOURCES.items():
        everything = f"SELECT {', '.join(columns)} FROM {table}"
        assert outcome(sessions[0], everything, []) == outcome(plain, everything, [])
    return tally
