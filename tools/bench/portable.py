"""What the portable edition costs, beside `nextval` and the usual PL/pgSQL function."""

from functools import partial

from tools.bench import measure
from tools.bench.measure import NEXTVAL, OURS, USUAL
from tools.bench.render import table
from tools.sandbox import Sandbox
from tools.system import PORTABLE

TRIGGER = "gene_assign()"


def report(sandbox: Sandbox) -> str:
    server = sandbox.blank(measure.SETTINGS).start()
    server.execute(f"{PORTABLE.read_text()} SELECT snowflake_configure(1); CREATE SEQUENCE s")
    server.execute(measure.CREATE_USUAL)
    keys = {NEXTVAL: "bigint", USUAL: "bigint", OURS: "bigint", "comb_uuid()": "uuid"}
    tables = {key: f"keyed_{n}" for n, key in enumerate([*keys, TRIGGER])}
    for key, key_type in keys.items():
        server.execute(f"CREATE TABLE {tables[key]} (id {key_type} PRIMARY KEY DEFAULT {key})")
    server.execute(f"""
        CREATE TABLE {tables[TRIGGER]} (
            id bigint PRIMARY KEY, k bigint DEFAULT 7, CHECK (gene_matches(id, k)));
        CREATE TRIGGER fill BEFORE INSERT ON {tables[TRIGGER]} FOR EACH ROW EXECUTE FUNCTION {TRIGGER}""")

    with server.connect() as connection:
        bursts = {key: partial(measure.net_ns, connection, key, 100_000) for key in keys}
        ns = measure.take_turns(bursts, 15)
    rates = measure.inserts(server, tables, clients=1, rounds=15)
    rows = [
        (
            f"`{key}`",
            *(f"{ns[key] / ns[other]:.2f}" if key in ns else "" for other in (NEXTVAL, USUAL)),
            f"{rates[key] / rates[NEXTVAL]:.2f}",
        )
        for key in tables
    ]
    header = ["Key", "A burst, to `nextval`", "to `usual_id()`", "Inserts a second, to `nextval`"]
    return table(header, rows)
