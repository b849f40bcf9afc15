"""Eight writers, and a reader by cursor in a tight loop."""

import pytest

from support.helpers import Session, concurrently, in_background
from support.horizons import GENE, PLAIN
from tools.system import wait_until

WRITERS = 8

# Transactions of one to 40 rows, of which one in 20 is rolled back.
WRITE = """
    DO $$ DECLARE rows integer; written integer := 0; BEGIN
        PERFORM setseed({seed});
        WHILE written < {rows} LOOP
            rows := least(1 + floor(random() * 40), {rows} - written);
            INSERT INTO events SELECT FROM generate_series(1, rows);
            IF random() < 0.05 THEN ROLLBACK; ELSE COMMIT; written := written + rows; END IF;
        END LOOP;
    END $$"""

# The count and the sum of each batch stand for its rows, which keeps Python out of the way.
POLL = """
    SELECT count(*), coalesce(sum(id), 0), coalesce(max(id), %s)
    FROM (SELECT id FROM events WHERE id > %s AND id < {} ORDER BY id LIMIT 5000) AS batch"""


@pytest.mark.parametrize(
    ("kind", "rows"),
    [
        pytest.param(PLAIN, 80_000, id="short"),
        pytest.param(PLAIN, 1_000_000, id="plain", marks=[pytest.mark.slow, pytest.mark.once]),
        pytest.param(GENE, 1_000_000, id="gene", marks=[pytest.mark.slow, pytest.mark.once]),
    ],
)
def test_no_row_is_lost(box, kind, rows):
    server = box.server({"synchronous_commit": "off", "max_wal_size": "256MB"})
    reader = Session(server)
    reader.run(f"""{kind.table} PARTITION BY HASH (id);
                   CREATE TABLE even PARTITION OF events FOR VALUES WITH (MODULUS 2, REMAINDER 0);
                   CREATE TABLE odd PARTITION OF events FOR VALUES WITH (MODULUS 2, REMAINDER 1);
                   SET enable_bitmapscan = off; SET enable_seqscan = off""")
    count = total = last = 0

    def poll():
        nonlocal count, total, last
        ((more, added, last),) = reader.rows(POLL.format(kind.horizon), last, last)
        count, total = count + more, total + added
        return last

    def write(n):
        server.execute(WRITE.format(seed=n / WRITERS, rows=rows // WRITERS))

    with in_background(concurrently, WRITERS, write) as writing:
        while not writing.done():
            poll()
        writing.result()
    highest = reader.value("SELECT max(id) FROM events")
    wait_until(lambda: poll() == highest, "the reader has caught up")
    assert server.execute("SELECT count(*), sum(id) FROM events") == [(count, total)]
    assert count == rows
