"""An application that keeps a ledger of what it has written, and checks the tables against it, and faults."""

import contextlib
import random
import threading
import time

import psycopg

from support.helpers import Session, repeating
from support.moves.tables import phase
from tools.system import wait_until

LEVELS = ["READ COMMITTED", "REPEATABLE READ", "SERIALIZABLE"]
ROWS_EACH = 60

# The writers are bob, who has no rights on anything but these. The trigger changes a row again
# before the move's own trigger has fired for the first change.
SCHEMA = """
    CREATE TABLE users (id int PRIMARY KEY);
    CREATE TABLE orders (id int PRIMARY KEY, user_id int NOT NULL REFERENCES users ON DELETE CASCADE,
                         code int {unique}, n int NOT NULL);
    CREATE INDEX ON orders (user_id);
    CREATE TABLE items (order_id int REFERENCES orders ON UPDATE CASCADE ON DELETE CASCADE, line int,
                        PRIMARY KEY (order_id, line));
    CREATE VIEW totals AS
        SELECT id, user_id, code, n, (SELECT count(*) FROM items WHERE order_id = id) AS lines FROM orders;
    CREATE FUNCTION bump() RETURNS trigger LANGUAGE plpgsql AS
        'BEGIN UPDATE orders SET n = n + 1 WHERE id = NEW.id; RETURN NULL; END';
    CREATE TRIGGER bump AFTER UPDATE ON orders FOR EACH ROW WHEN (NEW.n % 10 = 9) EXECUTE FUNCTION bump();
    GRANT SELECT, INSERT, UPDATE, DELETE ON users, orders, items, totals TO bob;
    INSERT INTO users VALUES (-1);
    INSERT INTO orders VALUES (-1, -1, -1, 0)
"""


class Writer:
    """Has two users of its own. Its ledger has the user, code, n and items of each order."""

    def __init__(self, db, number, seed, survives_crashes):
        self.db, self.number, self.rng = db, number, random.Random(f"{seed} {number}")
        self.users = (2 * number, 2 * number + 1)
        self.ledger, self.in_doubt, self.session = {}, None, None
        self.commits = self.hits = 0
        self.survives_crashes = survives_crashes

    def fresh(self, taken):
        """A number that no other writer uses, anywhere in the range of the keys."""
        while (value := self.rng.randrange(10**6) * len(LEVELS) + self.number) in taken:
            pass
        return value

    def new_row(self, rows):
        key, code = self.fresh(rows), self.fresh({row[1] for row in rows.values()})
        rows[key] = (self.rng.choice(self.users), code, 0, 0)
        return (key, *rows[key][:3])

    def read(self):
        query = f"SELECT * FROM totals WHERE user_id IN {self.users}"
        return {key: tuple(rest) for key, *rest in self.session.rows(query)}

    def change(self, rows):
        """Makes one random change, to the tables and to `rows`."""
        run = self.session.run
        if len(rows) < ROWS_EACH:
            run("INSERT INTO users VALUES (%s), (%s) ON CONFLICT DO NOTHING", *self.users)
            with self.session.connection.cursor().copy("COPY orders FROM STDIN") as copy:
                for _ in range(ROWS_EACH // 3):
                    copy.write_row(self.new_row(rows))
            return
        key, other = self.rng.sample(sorted(rows), 2)
        user, code, n, lines = rows[key]
        match self.rng.choice(
            ["insert", "update", "upsert", "rekey", "swap", "item", "delete"] * 9 + ["all"]
        ):
            case "insert":
                run("INSERT INTO orders VALUES (%s, %s, %s, %s)", *self.new_row(rows))
            case "update":
                run("UPDATE orders SET n = 9 WHERE id = %s", key)
                rows[key] = (user, code, 10, lines)
            case "upsert":
                run("""INSERT INTO orders VALUES (%s, %s, NULL, 0), (%s, %s, %s, %s)
                       ON CONFLICT (id) DO UPDATE SET n = orders.n + 10""", key, user, *self.new_row(rows))  # fmt: skip
                rows[key] = (user, code, n + 10, lines)
            case "rekey":
                run("UPDATE orders SET id = %s WHERE id = %s", new := self.fresh(rows), key)
                rows[new] = rows.pop(key)
            case "swap":
                for which, value in [(key, None), (other, code), (key, rows[other][1])]:
                    run("UPDATE orders SET code = %s WHERE id = %s", value, which)
                rows[key] = (user, rows[other][1], n, lines)
                rows[other] = (rows[other][0], code, *rows[other][2:])
            case "item":
                run("INSERT INTO items VALUES (%s, %s)", key, lines)
                rows[key] = (user, code, n, lines + 1)
            case "delete":
                run("DELETE FROM orders WHERE id = %s", key)
                del rows[key]
            case "all":
                run("DELETE FROM users WHERE id = %s", user)
                run("INSERT INTO users VALUES (%s)", user)
                for each in [each for each, row in rows.items() if row[0] == user]:
                    del rows[each]

    def transact(self):
        self.session.run(f"BEGIN ISOLATION LEVEL {LEVELS[self.number]}")
        # Sometimes the snapshot is older than the first lock, and so than a switch.
        if self.rng.random() < 0.3:
            self.session.run("SELECT pg_sleep(%s)", self.rng.random() / 50)
        rows, is_hit = dict(self.ledger), self.rng.random() < 0.2
        if self.rng.random() < 0.5:
            assert self.read() == rows
        for _ in range(self.rng.randint(1, 3)):
            self.change(rows)
        if is_hit := is_hit and rows != self.ledger:
            self.session.run("UPDATE orders SET n = n + 10 WHERE id = -1")
        if self.rng.random() < 0.1:
            self.session.run("ROLLBACK")
            return
        self.in_doubt = rows, is_hit
        self.session.run("COMMIT")
        self.settle(True)

    def settle(self, has_committed):
        if has_committed:
            self.ledger, is_hit = self.in_doubt
            self.commits += 1
            self.hits += is_hit
        self.in_doubt = None

    def attempt(self):
        try:
            self.transact()
        except psycopg.errors.SerializationFailure:
            assert self.number > 0
            self.in_doubt = None
            self.session.run("ROLLBACK")

    def __call__(self):
        try:
            self.session = self.session or self.db.another("bob")
            if self.in_doubt:
                self.settle(self.read() == self.in_doubt[0])
            self.attempt()
        except psycopg.OperationalError as error:
            if error.sqlstate not in (None, "57P02", "57P03") or not self.survives_crashes:
                raise
            self.session = None
            time.sleep(0.05)
        time.sleep(0.002)


@contextlib.contextmanager
def application(db, seed, *, survives_crashes=False):
    """Runs a writer at each isolation level, and in the end compares the tables with the ledgers.

    Yields a function that returns when each writer has committed again.
    """
    writers = [Writer(db, number, seed, survives_crashes) for number in range(len(LEVELS))]
    with repeating(*writers) as are_running:

        def let_all_commit(times=1):
            goals = [(writer, writer.commits + times) for writer in writers]
            wait_until(
                lambda: all(w.commits >= n for w, n in goals) or not are_running(), "commits"
            )

        let_all_commit(4)
        yield let_all_commit
        let_all_commit()

    expected = {key: row for writer in writers for key, row in writer.ledger.items()}
    expected[-1] = (-1, -1, 10 * sum(writer.hits for writer in writers), 0)
    with Session(db.server, db.database) as judge:
        assert sorted(judge.rows("TABLE totals")) == sorted(
            (k, *row) for k, row in expected.items()
        )
        assert judge.value("SELECT count(*) FROM items") == sum(row[3] for row in expected.values())
        keys = "SELECT convalidated FROM pg_constraint WHERE contype = 'f' AND conparentid = 0"
        assert judge.column(keys) == [True, True]


class Saboteur:
    """Interrupts a call once in each phase that it tells of, after a random delay, and once more
    at a random time. It then calls again."""

    def __init__(self, server, faults, rng):
        self.server, self.faults, self.rng = server, faults, rng
        self.struck = set()

    def strike(self, fault, pid, delay):
        time.sleep(delay)
        if fault == "crash":
            self.server.kill()
            self.server.start()
        else:
            self.server.execute(f"SELECT pg_{fault}_backend({pid})")

    def attempt(self, procedure, spared):
        """Whether the call came to its end."""
        strikes = []

        def notice(phase, longest=0.01):
            if not strikes and phase not in spared:
                spared.add(phase)
                self.struck.add(phase)
                plan = self.rng.choice(self.faults), session.pid, self.rng.random() * longest
                strikes.append(threading.Thread(target=self.strike, args=plan))
                strikes[0].start()

        with Session(self.server, user="alice") as session:
            session.connection.add_notice_handler(
                lambda n: (
                    n.message_primary.startswith("move of")
                    and notice(n.message_primary.split(": ")[1].split(",")[0])
                )
            )
            notice("any", 0.2)
            try:
                session.run(f"CALL {procedure}")
            except psycopg.OperationalError as error:
                assert strikes and error.sqlstate in (None, "57014", "57P01"), error
                return False
            finally:
                for strike in strikes:
                    strike.join()
        return True

    def call(self, procedure):
        spared = set()
        while not self.attempt(procedure, spared):
            with Session(self.server) as session:
                if procedure.startswith("snowflake_move_") and not phase(session):
                    return  # The fault came when all was done.
