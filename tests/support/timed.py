"""What the tests of time routing share."""

DAY = "'2025-02-10Z'"
BY_HAND = f"id >= snowflake_floor({DAY}) AND id < snowflake_floor('2025-02-11Z')"


def one_day(time):
    return f"{time} >= {DAY} AND {time} < '2025-02-11Z'"


def fill(db):
    """Ninety days with a row every ten minutes, in one table and in one of three months."""
    db.run("""
        SET TimeZone = UTC;
        CREATE TABLE flat (id bigint PRIMARY KEY, n integer);
        INSERT INTO flat SELECT snowflake_make('2025-01-01Z'::timestamptz + n * interval '10 min', 1, 0), n
        FROM generate_series(0, 90 * 144 - 1) AS n;
        CREATE TABLE months (LIKE flat INCLUDING ALL) PARTITION BY RANGE (id)
    """)
    for month in (1, 2, 3):
        db.run(f"""CREATE TABLE months_{month} PARTITION OF months FOR VALUES
            FROM (snowflake_floor('2025-{month}-01Z')) TO (snowflake_floor('2025-{month + 1}-01Z'))""")
    db.run("INSERT INTO months TABLE flat; ANALYZE flat, months")
    return db
