"""The files in examples/monitoring, with the real exporter and Prometheus's own rule engine.

Each test scrapes real servers. It then makes those samples last an hour, and has promtool say
which alerts fire at any time in that hour.
"""

import json
import re
import tempfile
import time
from pathlib import Path

import pytest
import yaml

from support.helpers import DECADE, HOUR, Session, add_database, settings
from support.loopback import HOST, get, needs, reserved_port, running
from support.servers import restarted, restarted_frozen, standby_of
from tools.system import REPOSITORY, run, wait_until

EXPORTER = "prometheus-postgres-exporter"
QUERIES = REPOSITORY / "examples/monitoring/queries.yml"
ALERTS = REPOSITORY / "examples/monitoring/alerts.yml"
BOTH = "SELECT snowflake_next(), gene_next(7)"

pytestmark = [pytest.mark.once, pytest.mark.slow, needs(EXPORTER, "promtool")]


def page(server, *options):
    """Gives our part of what the exporter serves for a server, as an ordinary role."""
    environment = {"DATA_SOURCE_NAME": server.dsn(user="watcher")}
    home = Path(tempfile.mkdtemp(dir=server.home))
    with reserved_port() as port:
        listen = f"--web.listen-address={HOST}:{port}"
        command = [EXPORTER, listen, f"--extend.query-path={QUERIES}", *options]
        with running(command, home, environment) as exporter:
            wait_until(lambda: exporter.poll() is not None or get(port, "/"), "it listens")
            text = get(port, "/metrics")
    assert "\npg_up 1\n" in (text or ""), (home / "log").read_text()
    return "".join(re.findall(r"^(?:# \w+ )?snowflake_.*\n", text, re.MULTILINE))


def scrape(*options, **servers):
    """Gives the samples of servers, each under its keyword as the label `instance`."""
    samples = {}
    for instance, server in servers.items():
        # A server that takes another's place gets its address too.
        text = page(server, *options).replace(str(server.home), instance)
        for name, labels, value in re.findall(r"^(\w+)\{(.*)\} (\S+)$", text, re.MULTILINE):
            samples[f'{name}{{instance="{instance}",{labels}}}'] = float(value)
    return samples


def assert_alerts(minutes, *expected):
    """Asserts which alerts ever fire, given a scrape for each minute.

    An alert is its name without the prefix, followed by its instance if it has one.
    """

    def values(series):
        return " ".join(f"{scrape[series]:f}" if series in scrape else "_" for scrape in minutes)

    def sample(name, instance=None):
        where = f',instance="{instance}"' if instance else ""
        return {"labels": f'{{alertname="Snowflake{name}"{where}}}', "value": 1}

    fired = 'group by (alertname, instance) (last_over_time(ALERTS{alertstate="firing"}[1d]))'
    question = {
        "expr": fired,
        "eval_time": f"{len(minutes) - 1}m",
        "exp_samples": [sample(*alert.split()) for alert in expected],
    }
    series = [{"series": name, "values": values(name)} for name in set().union(*minutes)]
    test = {"interval": "1m", "input_series": series, "promql_expr_test": [question]}
    with tempfile.NamedTemporaryFile("w") as file:
        print(json.dumps({"rule_files": [str(ALERTS)], "tests": [test]}), file=file, flush=True)
        run("promtool", "test", "rules", file.name)


def watched(box, **values):
    server = box.server(settings(**values), clock=True)
    server.execute("CREATE ROLE watcher LOGIN")
    return server


def value(samples, name):
    (found,) = (value for series, value in samples.items() if series.startswith(f"{name}{{"))
    return found


def test_the_rules_are_well_formed():
    (group,) = yaml.safe_load(ALERTS.read_text())["groups"]
    report = run("promtool", "check", "rules", "--lint-fatal", ALERTS)
    assert f"SUCCESS: {len(group['rules'])} rules found" in report


def test_the_exporter_serves_the_whole_view_in_good_form(box):
    server = watched(box, worker_id=5, worker_count=3)
    restarted_frozen(server, now := 1_900_000_000)
    server.execute("SELECT gene_next(1) FROM snowflake_next_many(5)")
    server.freeze_clock(now - 60)

    text = page(server)
    run("promtool", "check", "metrics", input=text)
    counters = {name: f"{name}_total" for name in ("clock_steps_back", "ids_issued", "waits")}
    renamed = counters | {"worker_count": "worker_range_size"}
    view = dict(server.execute("TABLE snowflake_metrics"))
    assert dict(re.findall(r"# TYPE snowflake_(\w+) (\w+)", text)) == {
        renamed.get(name, name): "counter" if name in counters else "gauge" for name in view
    }
    samples = scrape(a=server)
    assert {name: value(samples, f"snowflake_{renamed.get(name, name)}") for name in view} == view


def test_a_healthy_fleet_fires_nothing(box):
    primary, shard = watched(box, worker_count=2), watched(box, worker_id=3)
    primary.execute(BOTH)
    assert_alerts([scrape(a=primary, b=standby_of(primary), c=shard)] * 60)


def test_a_failover_fires_nothing(box):
    old = watched(box, worker_count=2)
    old.freeze_clock(now := time.time())
    old.execute(BOTH)
    new = standby_of(old)
    before = scrape(a=old, b=new)
    new.promote()
    # The clock stands still, so that the lead has not melted by the time of the scrape.
    new.freeze_clock(now)
    new.execute(BOTH)
    after = scrape(b=new)
    assert 11 <= value(after, "snowflake_clock_lead_seconds") < 15
    # The old primary is away for three minutes, and comes back as a standby.
    old.stop()
    assert_alerts([before] * 10 + [after] * 3 + [after | scrape(a=standby_of(new))] * 47)


def test_servers_that_cannot_make_ids(box):
    primary, other = watched(box, worker_id=-1), watched(box, worker_id=-1)
    samples = scrape(a=primary, b=standby_of(primary), c=other)
    assert_alerts([samples] * 60, "CannotMakeIds a", "StandbyCouldNotMakeIds b", "CannotMakeIds c")


def test_a_copy(box):
    original = watched(box)
    original.execute(BOTH)
    copy = original.backup().start()
    assert_alerts([scrape(a=original, b=copy)] * 60, "CannotMakeIds b", "Copy b", "WorkerIdShared")
    copy.execute("SELECT snowflake_accept_copy()")
    assert_alerts([scrape(b=copy)] * 60)


def test_two_primaries_with_one_worker_id(box):
    samples = scrape(a=watched(box), b=watched(box))
    assert_alerts([samples] * 60, "WorkerIdShared")
    apart = {
        re.sub(r'instance=("\w")', r"\g<0>,id_space=\1", series): value
        for series, value in samples.items()
    }
    assert_alerts([apart] * 60)


def test_two_databases_are_one_server(box):
    server = watched(box)
    add_database(server, "shop")
    samples = scrape("--auto-discover-databases", "--include-databases=postgres,shop", a=server)
    assert set(re.findall(r'datname="(\w+)"', "".join(samples))) == {"postgres", "shop"}
    assert_alerts([samples] * 60)


def test_ids_far_ahead_of_the_clock(box, next_id):
    server = watched(box)
    server.execute(next_id)
    server.set_clock(-HOUR)
    assert_alerts([scrape(a=server)] * 60, "IdsAheadOfClock a")


def test_an_ignored_clock_jump(box):
    server = watched(box)
    server.execute(BOTH)
    server.set_clock(DECADE)
    assert_alerts([scrape(a=server)] * 60, "ClockJumpIgnored a")


def test_a_layout_near_its_end(box):
    server = watched(box)
    left = dict(server.execute("TABLE snowflake_metrics"))["expires_in_seconds"]
    restarted(server, clock=left - 300 * 24 * HOUR)
    assert_alerts([scrape(a=server)] * 60, "LayoutNearItsEnd a")


def test_a_key_that_is_running_out(box):
    server = watched(box)
    server.execute(
        "GRANT pg_monitor TO watcher; CREATE TABLE t (id serial); SELECT setval('t_id_seq', 2000000000)"
    )
    assert_alerts([scrape(a=server)] * 60, "KeyRunningOut a")


def test_callers_that_keep_waiting(box):
    server = watched(box, layout="time=41 worker=20 sequence=2", max_lead=0)
    before = scrape(a=server)
    Session(server).run("SELECT count(*) FROM snowflake_next_many(1000)")
    after = scrape(a=server)
    assert_alerts([before] * 10 + [after] * 50)

    def after_bursts(count):
        totals = [series for series in after if "_total{" in series]
        return after | {series: count * (after[series] - before[series]) for series in totals}

    assert_alerts([after_bursts(minute) for minute in range(60)], "CallersWaiting a")


def test_a_transaction_that_holds_the_horizon_back(box):
    server = watched(box)
    with Session(server) as writer:
        writer.run("BEGIN; SELECT snowflake_next()")
        server.set_clock(200)
        assert_alerts([scrape(a=server)] * 60)
        server.set_clock(400)
        assert_alerts([scrape(a=server)] * 60, "HorizonHeldBack a")


def test_metrics_that_are_missing(box):
    server, other = watched(box), scrape(b=watched(box, worker_id=2))
    before = scrape(a=server)
    server.execute("DROP EXTENSION snowflake_ext")
    after = scrape(a=server)
    assert_alerts([after] * 60, "MetricsAbsent")
    assert_alerts([before | other] * 10 + [after | other] * 50, "MetricsLost a")
