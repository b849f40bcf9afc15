"""A cursor that is routed can do all that it could otherwise."""

import pytest

from support.plans import tables_read
from support.timed import fill, one_day

TIMES = ["snowflake_time(id)", "snowflake_time(id, 'twitter')"]
FIRST = 40 * 144


@pytest.fixture
def db(db):
    return fill(db)


@pytest.mark.parametrize("time", TIMES)
@pytest.mark.parametrize("end", ["", "LIMIT 5", "FOR UPDATE", "LIMIT 5 FOR SHARE"])
def test_a_cursors_row_can_be_changed(db, time, end):
    declare = f"DECLARE c CURSOR FOR SELECT FROM months WHERE {one_day(time)} {end}"
    assert tables_read(db, declare) == ["months_2"]
    db.run(f"BEGIN; {declare}; FETCH c")
    assert db.rows("UPDATE months_1 SET n = -n WHERE CURRENT OF c RETURNING n") == []
    assert db.value("UPDATE months SET n = -n WHERE CURRENT OF c RETURNING n") == -FIRST
    assert db.value("FETCH c; DELETE FROM months WHERE CURRENT OF c RETURNING n") == FIRST + 1


def test_so_can_those_of_a_loop(db):
    db.run(f"""DO $$ DECLARE c CURSOR FOR SELECT n FROM months WHERE {one_day(TIMES[0])};
               BEGIN FOR r IN c LOOP UPDATE months SET n = -1 WHERE CURRENT OF c; END LOOP; END $$""")
    assert db.value("SELECT count(*) FROM months_2 WHERE n = -1") == 144


@pytest.mark.parametrize(
    ("query", "move", "table", "problem"),
    [
        ("FROM months WHERE {} FOR UPDATE", "MOVE 0 c", "months", "cursor"),
        ("FROM months WHERE {}", "MOVE ALL c", "months", "cursor"),
        ("FROM months WHERE {} ORDER BY n", "MOVE c", "months", "not a simply updatable"),
        ("FROM flat WHERE {}", "MOVE c", "months", "not a simply updatable"),
        ("FROM months WHERE {}", "MOVE c", "flat", "not a simply updatable"),
    ],
)
def test_a_misuse_is_still_an_error(db, query, move, table, problem):
    db.run(f"BEGIN; DECLARE c CURSOR FOR SELECT {query.format(one_day(TIMES[0]))}; {move}")
    db.fails("24000", problem, f"DELETE FROM {table} WHERE CURRENT OF c")


@pytest.mark.parametrize(
    "query",
    [
        "flat WHERE snowflake_time(id) < '2025-01-02Z' OR snowflake_time(id) > '2025-03-31Z'",
        "months WHERE snowflake_time(id) < '2025-01-02Z' OR snowflake_time(id) > '2025-03-31Z'",
        "flat WHERE snowflake_time(id) < '2025-01-02Z' OR snowflake_time(id) > '2025-03-31Z' LIMIT 9999",
        "months ORDER BY snowflake_time(id, 'twitter')",
    ],
)
def test_a_cursor_can_go_backward(db, query):
    db.run("CREATE TABLE rest PARTITION OF months DEFAULT")
    assert (
        db.value(f"BEGIN; DECLARE c CURSOR FOR SELECT n FROM {query}; MOVE 3 c; FETCH PRIOR c") == 1
    )
