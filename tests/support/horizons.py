"""What the tests of the horizon share."""

from dataclasses import dataclass

import pytest

from tools.system import wait_until


@dataclass(frozen=True)
class Kind:
    name: str
    next: str
    horizon: str

    @property
    def table(self):
        return f"CREATE TABLE events (id bigint PRIMARY KEY DEFAULT {self.next})"

    @property
    def poll(self):
        return f"SELECT id FROM events WHERE id > 0 AND id < {self.horizon} ORDER BY id"

    def bound(self, session):
        return session.value(f"SELECT {self.horizon}")

    def insert(self, session):
        """A new row's ID, once the horizon no longer waits for the clock to pass it."""
        id = session.value("INSERT INTO events DEFAULT VALUES RETURNING id")
        if self is GENE:
            is_past = f"SELECT clock_timestamp() > snowflake_time({id}, 'gene') + '1 ms'"
            wait_until(lambda: session.value(is_past), "the clock has passed the ID")
        return id

    def begin(self, session):
        """The same, in a transaction that stays open."""
        session.run("BEGIN")
        return self.insert(session)


PLAIN = Kind("plain", "snowflake_next()", "snowflake_horizon()")
GENE = Kind("gene", "gene_next((random() * 4095)::bigint)", "gene_horizon()")
BOTH_KINDS = pytest.mark.parametrize("kind", [PLAIN, GENE], ids=lambda kind: kind.name)

IN_FLIGHT = "SELECT pid, gid, kind, first_id FROM snowflake_in_flight ORDER BY first_id"
