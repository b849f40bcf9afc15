-- The portable edition of snowflake_ext 0.3.0: its IDs in plain SQL, for PostgreSQL 15 and later.
--
-- Run this file as a role that may create objects in the first schema of its search_path. Then run
--     SELECT snowflake_configure(worker_id => 1);
-- A later edition of the file, run in the same way, upgrades this one and keeps its state.
-- docs/guide/portable.md says what it promises.
--
-- The file is one statement, so it does all or nothing. That statement, at the end, runs the script
-- below with your schema in the place of HOME. Names with two underscores are private. All that keeps
-- state or has raised rights is under "Settings" and "The generator". The other parts only compute.

DO $install$ DECLARE script CONSTANT pg_catalog.text := $script$

---- Arguments

CREATE OR REPLACE FUNCTION HOME.snowflake__within(what text, value integer, low integer, high integer) RETURNS integer
LANGUAGE plpgsql IMMUTABLE STRICT PARALLEL SAFE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF value NOT BETWEEN low AND high THEN
        RAISE invalid_parameter_value USING MESSAGE = format('%s must be from %s to %s, not %s', what, low, high, value);
    END IF;
    RETURN value;
END $$;

CREATE OR REPLACE FUNCTION HOME.snowflake__unsigned(id bigint) RETURNS bigint
LANGUAGE plpgsql IMMUTABLE STRICT PARALLEL SAFE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF id < 0 THEN
        RAISE numeric_value_out_of_range USING MESSAGE = format('ID %s is negative', id);
    END IF;
    RETURN id;
END $$;

-- In lower case, with a plain space for each of Unicode's.
CREATE OR REPLACE FUNCTION HOME.snowflake__words(words text) RETURNS text IMMUTABLE PARALLEL SAFE
RETURN regexp_replace(lower(words COLLATE "C"), $re$[\s\u0085\u00a0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000]$re$, ' ', 'g');

-- A time in Unix milliseconds.
CREATE OR REPLACE FUNCTION HOME.snowflake__ms(at timestamptz) RETURNS bigint
LANGUAGE plpgsql IMMUTABLE STRICT PARALLEL SAFE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF NOT isfinite(at) THEN
        RAISE datetime_field_overflow USING MESSAGE = 'time is infinite';
    END IF;
    RETURN extract(epoch FROM date_trunc('milliseconds', at AT TIME ZONE 'UTC')) * 1000;
END $$;

-- The time at so many Unix microseconds. An interval is multiplied as a float, so whole days go apart.
CREATE OR REPLACE FUNCTION HOME.snowflake__at(us numeric) RETURNS timestamptz
LANGUAGE plpgsql IMMUTABLE STRICT PARALLEL SAFE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF us >= 9224318016000000000 THEN
        RAISE datetime_field_overflow USING MESSAGE = 'time of the ID is out of range for type timestamptz';
    END IF;
    RETURN (timestamp 'epoch' + make_interval(days => div(us, 86400000000)::integer)
            + mod(us, 86400000000) * interval '1 microsecond') AT TIME ZONE 'UTC';
END $$;

---- Layouts

-- The epoch and the tick are in milliseconds. The time lies above the lowest "shift" bits, and each
-- other field is a mask, or null. No ID is made in the first hour, which is left to serial IDs.
DO $$ BEGIN
    CREATE TYPE HOME.snowflake__layout AS (
        epoch bigint, tick bigint, first_tick bigint, last_tick bigint, shift integer, bits integer,
        worker bigint, datacenter bigint, machine bigint, gene bigint, sequence bigint);
EXCEPTION WHEN duplicate_object THEN
END $$;

CREATE OR REPLACE FUNCTION HOME.snowflake__field(id bigint, mask bigint) RETURNS bigint
IMMUTABLE PARALLEL SAFE RETURN (id & mask) / (mask & -mask);

CREATE OR REPLACE FUNCTION HOME.snowflake__place(what text, value bigint, mask bigint) RETURNS bigint
LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    high CONSTANT bigint := coalesce(HOME.snowflake__field(mask, mask), 0);
BEGIN
    IF value NOT BETWEEN 0 AND high THEN
        RAISE invalid_parameter_value USING MESSAGE = format('%s must be from 0 to %s, not %s', what, high, value);
    END IF;
    RETURN value * coalesce(mask & -mask, 0);
END $$;

CREATE OR REPLACE FUNCTION HOME.snowflake__read(layout text) RETURNS HOME.snowflake__layout
LANGUAGE plpgsql IMMUTABLE STRICT PARALLEL SAFE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    -- "make script" copies these from the extension's source.
    presets CONSTANT jsonb := '{
        "twitter": "time=41 datacenter=5 machine=5 sequence=12 epoch=1288834974657",
        "gene": "time=41 gene=12 worker=4 sequence=6 epoch=1288834974657",
        "js": "time=41 worker=4 sequence=8 epoch=1735689600000",
        "discord": "time=42 datacenter=5 machine=5 sequence=12 epoch=1420070400000",
        "instagram": "time=41 worker=13 sequence=10 epoch=1314220021721",
        "mastodon": "time=48 sequence=16 epoch=0",
        "sonyflake": "time=39 sequence=8 worker=16 tick=10ms epoch=1409529600000",
        "sonyflake2": "time=39 sequence=8 worker=16 tick=10ms epoch=1735689600000",
        "baidu": "time=28 worker=22 sequence=13 tick=1s epoch=1463673600000",
        "shardingsphere": "time=41 worker=10 sequence=12 epoch=1477958400000",
        "pgedge": "time=41 worker=10 sequence=12 epoch=1672531200000",
        "pg_snowid": "time=42 worker=10 sequence=12 epoch=1704067200000",
        "tsid": "time=42 worker=10 sequence=12 epoch=1577836800000",
        "clickhouse": "time=41 worker=10 sequence=12 epoch=0"
    }';
    words text[] := array_remove(string_to_array(regexp_replace(
        replace(HOME.snowflake__words(left(layout, 257)), ',', ' '), ' *= *', '=', 'g'), ' '), '');
    l HOME.snowflake__layout := ROW(1288834974657, 1, 0, 0, 0, 0, NULL, NULL, NULL, NULL, NULL);
    keys text[] := '{}';
    key text;
    value text;
    day timestamp;
    is_valid boolean := octet_length(layout) <= 256;
BEGIN
    IF presets -> words[1] IS NOT NULL THEN
        is_valid := is_valid AND (words[2] IS NULL OR starts_with(words[2], 'epoch=') AND words[3] IS NULL);
        value := presets ->> words[1];
        words := string_to_array(split_part(value, ' epoch=', 1), ' ') || coalesce(words[2], split_part(value, ' ', -1));
    END IF;
    FOR n IN REVERSE cardinality(words)..1 LOOP
        key := split_part(words[n], '=', 1);
        value := substr(words[n], length(key) + 2);
        IF key = 'epoch' AND value ~ '^-?[0-9]{1,15}$' THEN
            l.epoch := value;
            -- These are a year, a date or Unix seconds.
            is_valid := is_valid AND NOT l.epoch <@ '{[1900,2200),[19000000,22000000),[100000000,10000000000)}'::int8multirange;
        ELSIF key = 'epoch' AND value ~ '^(?!0000)[0-9]{4}-(0[1-9]|1[0-2])-[0-9]{2}(t([01][0-9]|2[0-3])([:][0-5][0-9]){2}([.][0-9]{1,3})?z)?$' THEN
            day := overlay(value PLACING '01' FROM 9)::timestamp + make_interval(days => substr(value, 9, 2)::integer - 1);
            l.epoch := extract(epoch FROM day) * 1000;
            is_valid := is_valid AND to_char(day, 'YYYY-MM') = left(value, 7);
        ELSIF key = 'tick' AND value ~ '^[0-9]{1,5}m?s$' THEN
            l.tick := rtrim(value, 'ms')::bigint * CASE WHEN value ~ 'm' THEN 1 ELSE 1000 END;
        ELSIF key = 'time' AND n = 1 AND value ~ '^([1-9]|[1-5][0-9]|6[0-2])$' THEN
            l.shift := l.bits;
            l.bits := l.bits + value::integer;
        ELSIF value ~ '^([1-9]|[12][0-9]|3[01])$' THEN
            DECLARE
                mask CONSTANT bigint := ((1::bigint << value::integer) - 1) << l.bits;
            BEGIN
                CASE key
                    WHEN 'worker' THEN l.worker := mask;
                    WHEN 'datacenter' THEN l.datacenter := mask;
                    WHEN 'machine' THEN l.machine := mask;
                    WHEN 'gene' THEN l.gene := mask;
                    WHEN 'sequence' THEN l.sequence := mask;
                    ELSE is_valid := false;
                END CASE;
                l.bits := l.bits + value::integer;
            END;
        ELSE
            is_valid := false;
        END IF;
        is_valid := is_valid AND key <> ALL (keys) AND l.bits <= 64;
        keys := keys || key;
    END LOOP;
    IF is_valid AND l.shift > 0 AND keys && '{datacenter,machine}' THEN
        is_valid := l.worker IS NULL AND (l.datacenter << 1 & l.machine) | (l.machine << 1 & l.datacenter) <> 0;
        l.worker := l.datacenter | l.machine;
        is_valid := is_valid AND HOME.snowflake__field(l.worker, l.worker) < 2147483648;
    END IF;
    IF (is_valid AND l.shift > 0 AND l.sequence > 0 AND l.tick BETWEEN 1 AND 60000
        AND l.epoch BETWEEN -62135596800000 AND 253402300799999) IS NOT TRUE THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('invalid layout for the portable edition: "%s"', left(layout, 60)),
            HINT = 'Name a preset, or list the fields from the time on, as in ''time=41 worker=10 sequence=12 tick=1ms epoch=2025-01-01''. '
                   'Only an epoch may follow a preset. An epoch is a date, Unix milliseconds, or a time such as 2025-01-01T08:00:00Z.';
    END IF;
    l.first_tick := (3600000 + l.tick - 1) / l.tick;
    l.last_tick := (1::bigint << least(l.bits, 63) - l.shift) - 1;
    RETURN l;
END $$;

---- Settings

-- They are constants in a function, so that plans take them in, and no old snapshot sees old ones.
DO $$ BEGIN
    CREATE FUNCTION HOME.snowflake__settings() RETURNS jsonb STABLE PARALLEL SAFE
    RETURN '{"layout": "twitter", "worker_id": -1, "gene_worker_bits": 4}'::jsonb;
EXCEPTION WHEN duplicate_function THEN
END $$;

CREATE OR REPLACE FUNCTION HOME.snowflake__plain() RETURNS HOME.snowflake__layout
STABLE PARALLEL SAFE RETURN HOME.snowflake__read(HOME.snowflake__settings() ->> 'layout');

CREATE OR REPLACE FUNCTION HOME.snowflake__genes() RETURNS HOME.snowflake__layout
STABLE PARALLEL SAFE RETURN HOME.snowflake__read(replace(
    'time=41 gene=12 worker=' || (HOME.snowflake__settings() ->> 'gene_worker_bits')
    || ' sequence=' || (10 - (HOME.snowflake__settings() -> 'gene_worker_bits')::integer)::text, ' worker=0', ''));

-- The worker ID in its place. A gene ID that has no such place takes any.
CREATE OR REPLACE FUNCTION HOME.snowflake__worker(settings jsonb, l HOME.snowflake__layout) RETURNS bigint
LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    worker CONSTANT bigint := settings ->> 'worker_id';
BEGIN
    IF worker < 0 THEN
        RAISE object_not_in_prerequisite_state USING MESSAGE = 'worker ID is not set',
            HINT = 'Give each database its own, with SELECT snowflake_configure(worker_id => 1).';
    END IF;
    RETURN CASE WHEN l.worker IS NULL THEN 0 ELSE HOME.snowflake__place(
        CASE WHEN l.gene IS NULL THEN 'worker_id' ELSE 'with this gene_worker_bits, worker_id' END, worker, l.worker) END;
END $$;

---- The generator
--
-- Each kind of ID has a sequence of tickets. A ticket is tick << 20 | count, and makes one ID. A caller
-- takes one with nextval(), and is done if its tick is not past and its count fits. Otherwise the caller
-- takes a lock, and sets the sequence to a later tick. That only ever raises it: counts from 2^16 make
-- no ID and send their callers to the lock, and the new tick is at least 2^19 tickets away. Tickets
-- thus rise whatever the clock does, and PostgreSQL logs them as it does any sequence.

CREATE SEQUENCE IF NOT EXISTS HOME.snowflake__plain_tickets;
CREATE SEQUENCE IF NOT EXISTS HOME.snowflake__gene_tickets;
CREATE SEQUENCE IF NOT EXISTS HOME.snowflake__uuid_tickets;

CREATE OR REPLACE FUNCTION HOME.snowflake__is_good(ticket bigint, l HOME.snowflake__layout) RETURNS boolean
RETURN ticket >= l.first_tick << 20
   AND ticket & (1048575 - least(HOME.snowflake__field(l.sequence, l.sequence), 65535)) = 0
   AND clock_timestamp() < HOME.snowflake__at((l.epoch + l.tick) * 1000.0) + (ticket >> 20) * (l.tick * interval '1 ms');

-- The time and the sequence of a ticket's ID.
CREATE OR REPLACE FUNCTION HOME.snowflake__redeem(ticket bigint, l HOME.snowflake__layout) RETURNS bigint
IMMUTABLE RETURN (ticket >> 20 << l.shift) | (ticket & 1048575) * (l.sequence & -l.sequence);

-- Plain and gene IDs that count time alike share no tick, so that a column may change its kind.
CREATE OR REPLACE FUNCTION HOME.snowflake__unshared_tick() RETURNS bigint
RETURN CASE WHEN ((HOME.snowflake__plain()).epoch, (HOME.snowflake__plain()).tick, (HOME.snowflake__plain()).shift) = (1288834974657, 1, 22)
    THEN (greatest(pg_sequence_last_value('HOME.snowflake__plain_tickets'), pg_sequence_last_value('HOME.snowflake__gene_tickets')) >> 20) + 1 END;

-- The way with the lock. It assigns where it could PERFORM, which costs several times as much.
CREATE OR REPLACE FUNCTION HOME.snowflake__renew(tickets regclass, l HOME.snowflake__layout) RETURNS bigint
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    ticket bigint;
    now bigint;
    tick bigint;
BEGIN
    ticket := CASE WHEN pg_advisory_xact_lock(1936617325, 'HOME.snowflake__plain_tickets'::regclass::oid::integer) IS NOT NULL
                   THEN nextval(tickets) END;
    now := (floor(date_part('epoch', clock_timestamp()) * 1000)::bigint - l.epoch) / l.tick;
    IF ticket >> 20 < greatest(now, l.first_tick) OR ticket & 1048575 > least(HOME.snowflake__field(l.sequence, l.sequence), 65535) THEN
        tick := greatest(now, ((ticket + 524288) >> 20) + 1,
                         CASE WHEN tickets <> 'HOME.snowflake__uuid_tickets'::regclass THEN HOME.snowflake__unshared_tick() END);
        IF tick < l.first_tick THEN
            RAISE object_not_in_prerequisite_state USING
                MESSAGE = 'clock is before the layout''s epoch, or within an hour after it',
                HINT = 'Correct the clock, or configure a layout with an earlier epoch.';
        ELSIF tick > least(l.last_tick, 8796093022206) THEN
            RAISE sequence_generator_limit_exceeded USING MESSAGE = 'layout has expired',
                HINT = 'If the clock is right, configure a layout with more time bits or a later epoch.';
        ELSIF (tick - now) * l.tick > 1000 THEN
            -- A second is lead enough. From here on, IDs go no faster than time does.
            PERFORM pg_sleep(l.tick / 1000.0);
        END IF;
        -- A key's gene is its count, so only a burst starts a tick from 0.
        ticket := setval(tickets, (tick << 20) | CASE WHEN ticket >> 20 >= now THEN 0
                                                      ELSE hashint8(tick # tickets::oid::bigint) & HOME.snowflake__field(l.sequence, l.sequence) & 65535 END);
    END IF;
    -- Rolling the block back frees the lock at once, as any error or cancel does. The sequence stays.
    RAISE SQLSTATE 'SF001';
EXCEPTION WHEN SQLSTATE 'SF001' THEN
    RETURN HOME.snowflake__redeem(ticket, l);
END $$;

CREATE OR REPLACE FUNCTION HOME.snowflake__id(tickets regclass, ticket bigint, l HOME.snowflake__layout, rest bigint) RETURNS bigint
RETURN rest | CASE WHEN HOME.snowflake__is_good(ticket, l) THEN HOME.snowflake__redeem(ticket, l)
                   ELSE HOME.snowflake__renew(tickets, l) END;

-- Only these three have their owner's rights, so no caller needs any on the sequences. They take the
-- ticket before they read the settings, since nextval() is what waits for snowflake_configure().
-- The first looks nothing up in the search_path, and so saves the time of setting it.
CREATE OR REPLACE FUNCTION HOME.snowflake_next() RETURNS bigint LANGUAGE plpgsql SECURITY DEFINER AS $$
DECLARE
    ticket CONSTANT pg_catalog.int8 := pg_catalog.nextval('HOME.snowflake__plain_tickets'::pg_catalog.regclass);
BEGIN
    RETURN HOME.snowflake__id('HOME.snowflake__plain_tickets'::pg_catalog.regclass, ticket, HOME.snowflake__plain(),
                              HOME.snowflake__worker(HOME.snowflake__settings(), HOME.snowflake__plain()));
END $$;

CREATE OR REPLACE FUNCTION HOME.gene_next(key bigint) RETURNS bigint
LANGUAGE plpgsql STRICT SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    -- Everyone locks the two sequences in the same order.
    ticket CONSTANT bigint := CASE WHEN coalesce(pg_sequence_last_value('HOME.snowflake__plain_tickets'), 1) > 0
                                   THEN nextval('HOME.snowflake__gene_tickets') END;
BEGIN
    RETURN HOME.snowflake__id('HOME.snowflake__gene_tickets'::regclass, ticket, HOME.snowflake__genes(),
                              HOME.snowflake__worker(HOME.snowflake__settings(), HOME.snowflake__genes()) | (key & 4095) * 1024);
END $$;

-- Its first 60 bits, without the version, are an ID too. Where nothing can be written, it follows the clock.
CREATE OR REPLACE FUNCTION HOME.comb_uuid() RETURNS uuid
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    ticket bigint;
BEGIN
    IF current_setting('transaction_read_only') = 'on' THEN
        RETURN HOME.comb_uuid(clock_timestamp());
    END IF;
    ticket := nextval('HOME.snowflake__uuid_tickets');
    ticket := HOME.snowflake__id('HOME.snowflake__uuid_tickets'::regclass, ticket, HOME.snowflake__read('time=48 sequence=12 epoch=0'), 0::bigint);
    RETURN overlay(lpad(to_hex(ticket), 15, '0') PLACING '7' FROM 13 FOR 0) || right(gen_random_uuid()::text, 18);
END $$;

CREATE OR REPLACE FUNCTION HOME.snowflake_next_many(n integer) RETURNS SETOF bigint
LANGUAGE plpgsql STRICT SET search_path = pg_catalog, pg_temp AS $$ BEGIN
    FOR each IN 1..HOME.snowflake__within('n', n, 0, 100000000) LOOP
        RETURN NEXT HOME.snowflake_next();
    END LOOP;
END $$;

-- A setting that is left out keeps its value.
CREATE OR REPLACE FUNCTION HOME.snowflake_configure(
    worker_id integer, layout text DEFAULT NULL, gene_worker_bits integer DEFAULT NULL) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    settings jsonb;
    old HOME.snowflake__layout;
    new HOME.snowflake__layout;
BEGIN
    IF worker_id IS NULL THEN
        RAISE null_value_not_allowed USING MESSAGE = 'worker_id must not be null';
    ELSIF layout ~* 'epoch *= *(19|20)[0-9]{2}(0[1-9]|1[0-2])([0-9]{6}|[0-9]{8})?([^0-9]|$)' THEN
        RAISE invalid_parameter_value USING MESSAGE = 'the epoch looks like a date without its separators',
            HINT = 'Write a date as in epoch=2021-01-01.';
    END IF;
    -- This changes nothing, but only the owner may. It waits for each transaction that has taken a ticket, and
    -- holds up later ones. Any other ALTER SEQUENCE would give them back on a rollback.
    EXECUTE format('ALTER SEQUENCE HOME.snowflake__plain_tickets OWNER TO %1$s; ALTER SEQUENCE HOME.snowflake__gene_tickets OWNER TO %1$s',
                   (SELECT relowner::regrole FROM pg_class WHERE oid = 'HOME.snowflake__plain_tickets'::regclass));
    settings := HOME.snowflake__settings() || jsonb_strip_nulls(jsonb_build_object(
        'worker_id', worker_id, 'layout', layout, 'gene_worker_bits', HOME.snowflake__within('gene_worker_bits', gene_worker_bits, 0, 8)));
    old := HOME.snowflake__plain();
    new := HOME.snowflake__read(settings ->> 'layout');
    PERFORM HOME.snowflake__place('worker_id', nullif(worker_id, -1)::bigint, new.worker);
    IF (old.epoch, old.tick, old.shift) <> (new.epoch, new.tick, new.shift)
       AND (SELECT last_value >> 20 >= old.first_tick FROM HOME.snowflake__plain_tickets) THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('IDs have been made under the layout "%s", which counts time otherwise', HOME.snowflake__settings() ->> 'layout'),
            HINT = 'Pass that layout. If those IDs no longer matter, first run ALTER SEQUENCE HOME.snowflake__plain_tickets RESTART.';
    END IF;
    -- The present ticks are used up, so that IDs rise under a lower worker ID too.
    PERFORM setval('HOME.snowflake__plain_tickets', last_value | 65536) FROM HOME.snowflake__plain_tickets;
    PERFORM setval('HOME.snowflake__gene_tickets', last_value | 65536) FROM HOME.snowflake__gene_tickets;
    EXECUTE format('CREATE OR REPLACE FUNCTION HOME.snowflake__settings() RETURNS jsonb STABLE PARALLEL SAFE RETURN %L::jsonb', settings);
END $$;

---- Reading and building IDs
--
-- A public function that calls a private one is in PL/pgSQL. One in SQL would be inlined into indexes
-- and partition keys, and sessions would go on calling the private one after it had been replaced.

CREATE OR REPLACE FUNCTION HOME.snowflake__time(id bigint, l HOME.snowflake__layout) RETURNS timestamptz
LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF l.bits < 64 AND id >> l.bits <> 0 THEN
        RAISE numeric_value_out_of_range USING
            MESSAGE = format('ID %s does not fit the layout''s %s bits', HOME.snowflake__unsigned(id), l.bits);
    END IF;
    RETURN HOME.snowflake__at((((id >> l.shift) & ~(-1::bigint << l.bits - l.shift))::numeric * l.tick + l.epoch) * 1000);
END $$;

CREATE OR REPLACE FUNCTION HOME.snowflake__make(at timestamptz, worker_id bigint, sequence bigint, l HOME.snowflake__layout)
RETURNS bigint LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    elapsed CONSTANT bigint := HOME.snowflake__ms(at) - l.epoch;
BEGIN
    IF elapsed < 0 OR elapsed / l.tick > l.last_tick THEN
        RAISE datetime_field_overflow USING MESSAGE = 'time is out of range',
            HINT = 'Use a time from the layout''s epoch on, and before it expires.';
    END IF;
    RETURN (elapsed / l.tick << l.shift) | HOME.snowflake__place('worker_id', worker_id, l.worker)
                                         | HOME.snowflake__place('sequence', sequence, l.sequence);
END $$;

CREATE OR REPLACE FUNCTION HOME.snowflake__floor(at timestamptz, l HOME.snowflake__layout) RETURNS bigint
LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE SET search_path = pg_catalog, pg_temp AS $$ BEGIN
    RETURN CASE WHEN HOME.snowflake__ms(at) < l.epoch THEN 0 ELSE HOME.snowflake__make(at, 0::bigint, 0::bigint, l) END;
END $$;

CREATE OR REPLACE FUNCTION HOME.snowflake__parse(id bigint, l HOME.snowflake__layout, has_serials boolean, OUT created_at timestamptz,
    OUT worker_id integer, OUT datacenter_id integer, OUT machine_id integer, OUT gene integer, OUT sequence integer)
LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE SET search_path = pg_catalog, pg_temp AS $$ BEGIN
    created_at := CASE WHEN has_serials THEN HOME.snowflake__unless_serial(id, l) ELSE HOME.snowflake__time(id, l) END;
    worker_id := HOME.snowflake__field(id, l.worker);
    datacenter_id := HOME.snowflake__field(id, l.datacenter);
    machine_id := HOME.snowflake__field(id, l.machine);
    gene := HOME.snowflake__field(id, l.gene);
    sequence := HOME.snowflake__field(id, l.sequence);
END $$;

CREATE OR REPLACE FUNCTION HOME.snowflake__unless_serial(id bigint, l HOME.snowflake__layout) RETURNS timestamptz
IMMUTABLE PARALLEL SAFE
RETURN CASE WHEN id >> l.shift NOT BETWEEN 0 AND least(l.first_tick - 1, l.last_tick) THEN HOME.snowflake__time(id, l) END;

CREATE OR REPLACE FUNCTION HOME.snowflake_time(id bigint) RETURNS timestamptz
LANGUAGE plpgsql STABLE STRICT PARALLEL SAFE SET search_path = pg_catalog, pg_temp
AS $$ BEGIN RETURN HOME.snowflake__unless_serial(id, HOME.snowflake__plain()); END $$;

CREATE OR REPLACE FUNCTION HOME.snowflake_time(id bigint, layout text) RETURNS timestamptz
LANGUAGE plpgsql IMMUTABLE STRICT PARALLEL SAFE SET search_path = pg_catalog, pg_temp
AS $$ BEGIN RETURN HOME.snowflake__time(id, HOME.snowflake__read(layout)); END $$;

CREATE OR REPLACE FUNCTION HOME.snowflake_parse(id bigint, OUT created_at timestamptz,
    OUT worker_id integer, OUT datacenter_id integer, OUT machine_id integer, OUT gene integer, OUT sequence integer)
LANGUAGE plpgsql STABLE STRICT PARALLEL SAFE SET search_path = pg_catalog, pg_temp AS $$ BEGIN
    SELECT * INTO created_at, worker_id, datacenter_id, machine_id, gene, sequence
    FROM HOME.snowflake__parse(id, HOME.snowflake__plain(), true);
END $$;

CREATE OR REPLACE FUNCTION HOME.snowflake_parse(id bigint, layout text, OUT created_at timestamptz,
    OUT worker_id integer, OUT datacenter_id integer, OUT machine_id integer, OUT gene integer, OUT sequence integer)
LANGUAGE plpgsql IMMUTABLE STRICT PARALLEL SAFE SET search_path = pg_catalog, pg_temp AS $$ BEGIN
    SELECT * INTO created_at, worker_id, datacenter_id, machine_id, gene, sequence
    FROM HOME.snowflake__parse(id, HOME.snowflake__read(layout), false);
END $$;

CREATE OR REPLACE FUNCTION HOME.snowflake_floor(at timestamptz) RETURNS bigint
LANGUAGE plpgsql STABLE STRICT PARALLEL SAFE SET search_path = pg_catalog, pg_temp
AS $$ BEGIN RETURN HOME.snowflake__floor(at, HOME.snowflake__plain()); END $$;

CREATE OR REPLACE FUNCTION HOME.snowflake_floor(at timestamptz, layout text) RETURNS bigint
LANGUAGE plpgsql IMMUTABLE STRICT PARALLEL SAFE SET search_path = pg_catalog, pg_temp
AS $$ BEGIN RETURN HOME.snowflake__floor(at, HOME.snowflake__read(layout)); END $$;

CREATE OR REPLACE FUNCTION HOME.snowflake_make(at timestamptz, worker_id bigint, sequence bigint) RETURNS bigint
LANGUAGE plpgsql STABLE STRICT PARALLEL SAFE SET search_path = pg_catalog, pg_temp
AS $$ BEGIN RETURN HOME.snowflake__make(at, worker_id, sequence, HOME.snowflake__plain()); END $$;

CREATE OR REPLACE FUNCTION HOME.snowflake_make(at timestamptz, worker_id bigint, sequence bigint, layout text) RETURNS bigint
LANGUAGE plpgsql IMMUTABLE STRICT PARALLEL SAFE SET search_path = pg_catalog, pg_temp
AS $$ BEGIN RETURN HOME.snowflake__make(at, worker_id, sequence, HOME.snowflake__read(layout)); END $$;

---- Text forms

CREATE OR REPLACE FUNCTION HOME.snowflake__digits(format text) RETURNS text
LANGUAGE plpgsql IMMUTABLE STRICT PARALLEL SAFE SET search_path = pg_catalog, pg_temp AS $$ BEGIN
    CASE btrim(HOME.snowflake__words(format))
        WHEN 'base32' THEN RETURN '0123456789ABCDEFGHJKMNPQRSTVWXYZ';
        WHEN 'base62' THEN RETURN '0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz';
        ELSE RAISE invalid_parameter_value USING MESSAGE = 'unknown format', HINT = 'Use base32 or base62.';
    END CASE;
END $$;

CREATE OR REPLACE FUNCTION HOME.snowflake_encode(id bigint, format text DEFAULT 'base32') RETURNS text
LANGUAGE plpgsql IMMUTABLE STRICT PARALLEL SAFE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    digits CONSTANT text := HOME.snowflake__digits(format);
    base CONSTANT integer := octet_length(digits);
    rest bigint := HOME.snowflake__unsigned(id);
    code text := '';
BEGIN
    FOR n IN 1..CASE base WHEN 32 THEN 13 ELSE 11 END LOOP
        code := substr(digits, mod(rest, base)::integer + 1, 1) || code;
        rest := rest / base;
    END LOOP;
    RETURN code;
END $$;

CREATE OR REPLACE FUNCTION HOME.snowflake_decode(encoded text, format text DEFAULT 'base32') RETURNS bigint
LANGUAGE plpgsql IMMUTABLE STRICT PARALLEL SAFE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    digits CONSTANT text COLLATE "C" := HOME.snowflake__digits(format);
    base CONSTANT integer := octet_length(digits);
    width CONSTANT integer := CASE base WHEN 32 THEN 13 ELSE 11 END;
    -- Spaces, visible or not, are passed over. So are dashes in base32, which also reads look-alikes.
    code text COLLATE "C" := regexp_replace(left(encoded, 257) COLLATE "C",
        $re$[\s\u0085\u00a0\u00ad\u061c\u1680\u2000-\u200f\u2028-\u202f\u205f-\u2069\u3000\ufeff]$re$, '', 'g');
    id numeric := 0;
BEGIN
    IF base = 32 THEN
        code := translate(upper(regexp_replace(code, $re$[-\u2010-\u2015]$re$, '', 'g')), 'ILO', '110');
    END IF;
    IF octet_length(encoded) > 256 OR length(code) <> width OR translate(code, digits, '') <> '' THEN
        RAISE invalid_text_representation USING MESSAGE = 'invalid input syntax for base' || base,
            DETAIL = 'Expected ' || width || ' of its digits, and no other character.';
    END IF;
    FOR n IN 1..width LOOP
        id := id * base + strpos(digits, substr(code, n, 1)) - 1;
    END LOOP;
    RETURN id;
END $$;

---- UUIDs

CREATE OR REPLACE FUNCTION HOME.comb_floor(at timestamptz) RETURNS uuid
LANGUAGE plpgsql IMMUTABLE STRICT PARALLEL SAFE SET search_path = pg_catalog, pg_temp AS $$ BEGIN
    RETURN lpad(to_hex(HOME.snowflake__floor(at, HOME.snowflake__read('time=48 sequence=1 epoch=0')) >> 1), 12, '0')
           || '70008000000000000000';
END $$;

CREATE OR REPLACE FUNCTION HOME.comb_uuid(at timestamptz) RETURNS uuid
LANGUAGE plpgsql STRICT PARALLEL SAFE SET search_path = pg_catalog, pg_temp AS $$ BEGIN
    RETURN lpad(to_hex(HOME.snowflake__make(at, 0::bigint, 0::bigint, HOME.snowflake__read('time=48 sequence=1 epoch=0')) >> 1), 12, '0')
           || '7' || right(gen_random_uuid()::text, 21);
END $$;

-- Versions 1 and 6 count tenths of a microsecond from 1582-10-15.
CREATE OR REPLACE FUNCTION HOME.comb_time(uuid uuid) RETURNS timestamptz
LANGUAGE plpgsql IMMUTABLE STRICT PARALLEL SAFE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    hex CONSTANT text := replace(uuid::text, '-', '');
    version CONSTANT text := CASE WHEN substr(hex, 17, 1) IN ('8', '9', 'a', 'b') THEN substr(hex, 13, 1) END;
    count CONSTANT numeric := ('x' || lpad(CASE version
        WHEN '1' THEN substr(hex, 14, 3) || substr(hex, 9, 4) || left(hex, 8)
        WHEN '6' THEN left(hex, 12) || substr(hex, 14, 3)
        WHEN '7' THEN left(hex, 12) END, 16, '0'))::bit(64)::bigint;
BEGIN
    RETURN HOME.snowflake__at(CASE version WHEN '7' THEN count * 1000 ELSE div(count, 10) - 12219292800000000 END);
END $$;

---- Genes

-- The mask is the gene and the sign, since a negative number is no ID.
CREATE OR REPLACE FUNCTION HOME.gene_matches(id bigint, key bigint) RETURNS boolean
IMMUTABLE STRICT PARALLEL SAFE RETURN ((id >> 10) & -9223372036854771713) = (key & 4095);

CREATE OR REPLACE FUNCTION HOME.gene_key_shard(key bigint, shards integer DEFAULT 4096) RETURNS integer
LANGUAGE plpgsql IMMUTABLE STRICT PARALLEL SAFE SET search_path = pg_catalog, pg_temp
AS $$ BEGIN RETURN mod(key & 4095, HOME.snowflake__within('shards', shards, 1, 4096)); END $$;

CREATE OR REPLACE FUNCTION HOME.gene_shard(id bigint, shards integer DEFAULT 4096) RETURNS integer
LANGUAGE plpgsql IMMUTABLE STRICT PARALLEL SAFE SET search_path = pg_catalog, pg_temp
AS $$ BEGIN RETURN mod(HOME.snowflake__unsigned(id) >> 10 & 4095, HOME.snowflake__within('shards', shards, 1, 4096)); END $$;

CREATE OR REPLACE FUNCTION HOME.snowflake__route(key bigint, databases integer, tables integer, OUT db_index integer, OUT table_index integer)
LANGUAGE plpgsql IMMUTABLE STRICT PARALLEL SAFE SET search_path = pg_catalog, pg_temp AS $$ BEGIN
    PERFORM HOME.snowflake__within('databases * tables',
        HOME.snowflake__within('databases', databases, 1, 4096) * HOME.snowflake__within('tables', tables, 1, 4096), 1, 4096);
    db_index := mod(key & 4095, databases);
    table_index := mod((key & 4095) / databases, tables);
END $$;

CREATE OR REPLACE FUNCTION HOME.gene_key_route(key bigint, databases integer, tables integer, OUT db_index integer, OUT table_index integer)
LANGUAGE plpgsql IMMUTABLE STRICT PARALLEL SAFE SET search_path = pg_catalog, pg_temp
AS $$ BEGIN SELECT * INTO db_index, table_index FROM HOME.snowflake__route(key, databases, tables); END $$;

CREATE OR REPLACE FUNCTION HOME.gene_route(id bigint, databases integer, tables integer, OUT db_index integer, OUT table_index integer)
LANGUAGE plpgsql IMMUTABLE STRICT PARALLEL SAFE SET search_path = pg_catalog, pg_temp
AS $$ BEGIN SELECT * INTO db_index, table_index FROM HOME.snowflake__route(HOME.snowflake__unsigned(id) >> 10, databases, tables); END $$;

-- The low 12 bits of the CRC-32.
CREATE OR REPLACE FUNCTION HOME.snowflake__hash(value text) RETURNS integer
LANGUAGE plpgsql IMMUTABLE STRICT PARALLEL SAFE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    bytes CONSTANT bytea := convert_to(value, 'UTF8');
    crc bigint := 4294967295;
BEGIN
    FOR n IN 0..length(bytes) - 1 LOOP
        crc := crc # get_byte(bytes, n);
        FOR bit IN 1..8 LOOP
            crc := (crc >> 1) # (crc & 1) * 3988292384;
        END LOOP;
    END LOOP;
    RETURN (~crc) & 4095;
END $$;

CREATE OR REPLACE FUNCTION HOME.gene_hash(value text) RETURNS integer
LANGUAGE plpgsql IMMUTABLE STRICT PARALLEL SAFE SET search_path = pg_catalog, pg_temp
AS $$ BEGIN RETURN HOME.snowflake__hash(value); END $$;

CREATE OR REPLACE FUNCTION HOME.gene_hash(value uuid) RETURNS integer
LANGUAGE plpgsql IMMUTABLE STRICT PARALLEL SAFE SET search_path = pg_catalog, pg_temp
AS $$ BEGIN RETURN HOME.snowflake__hash(value::text); END $$;

CREATE OR REPLACE FUNCTION HOME.gene_hash(value bigint) RETURNS integer
LANGUAGE plpgsql IMMUTABLE STRICT PARALLEL SAFE SET search_path = pg_catalog, pg_temp
AS $$ BEGIN RETURN HOME.snowflake__hash(value::text); END $$;

-- Each gene_matches(id, key) in a table's CHECKs whose key is a column, or gene_shard or gene_hash of one.
-- An ID that is the key of another, as that of an item's order is, comes from elsewhere and is left out.
CREATE OR REPLACE FUNCTION HOME.snowflake__links(rel oid) RETURNS TABLE (id text, key text, test text)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$ BEGIN
    RETURN QUERY
    WITH link AS (
        SELECT part[2] AS id, part[6] AS reader, part[8] AS key, expression
        FROM pg_constraint, pg_get_expr(conbin, conrelid) AS expression, regexp_matches(expression, replace(
            $re$\.gene_matches\((id => )?\(?(NAME)(?:\)::bigint)?, (key => )?\(?$re$
            || $re$((NAME)\.(gene_shard|gene_hash|gene_key_shard)\((\w+ => )?\(?)?(NAME)(, 4096)?\)$re$,
            'NAME', '"(?:[^"]|"")+"|[a-z_][a-z_0-9]*'), 'g') AS part
        WHERE conrelid = rel AND contype = 'c' ORDER BY conname)
    SELECT link.id, coalesce('HOME.' || reader, '') || '(' || link.key || ')', '(' || expression || ') IS NOT FALSE'
    FROM link WHERE link.id NOT IN (SELECT other.key FROM link AS other WHERE other.reader = 'gene_shard');
END $$;

CREATE OR REPLACE FUNCTION HOME.gene_assign() RETURNS trigger
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    hint CONSTANT text := 'Use it BEFORE INSERT FOR EACH ROW. Name a bigint ID and an integer key, as in '
                          'gene_assign(id, user_id), or give the table CHECK (gene_matches(id, user_id)).';
    ids text[] := ARRAY[quote_ident(TG_ARGV[0])];
    keys text[] := ARRAY[quote_ident(TG_ARGV[1])];
    checks text;
    is_empty boolean;
    key text;
    types regtype[];
    filled record;
    passes boolean;
BEGIN
    IF (TG_WHEN, TG_LEVEL, TG_OP) <> ('BEFORE', 'ROW', 'INSERT') OR TG_NARGS NOT IN (0, 2) OR ids[1] = keys[1] THEN
        RAISE trigger_protocol_violated USING HINT = hint,
            MESSAGE = 'gene_assign() must be a row trigger before INSERT that names two columns or none';
    ELSIF TG_NARGS = 0 THEN
        SELECT array_agg(DISTINCT id), array_agg(link.key), string_agg(test, ' AND ') INTO ids, keys, checks
        FROM HOME.snowflake__links(TG_RELID) AS link;
        IF ids IS NULL THEN
            RAISE object_not_in_prerequisite_state USING HINT = hint,
                MESSAGE = 'no CHECK says which column gene_assign() should fill';
        ELSIF cardinality(ids) > 1 THEN
            RAISE ambiguous_column USING HINT = hint,
                MESSAGE = 'the CHECK constraints give gene_assign() more than one column to fill';
        END IF;
    END IF;
    -- Of several keys, the right one is the first whose ID passes the CHECKs. coalesce() sees through a domain.
    FOR n IN 1..cardinality(keys) LOOP
        EXECUTE format('SELECT %1$s IS NULL, CASE WHEN %1$s IS NULL THEN %2$s::text END,
                               ARRAY[pg_typeof(coalesce(%1$s, NULL)), pg_typeof(coalesce(%2$s, NULL))]
                        FROM (SELECT ($1).*) AS new', ids[1], keys[n]) INTO is_empty, key, types USING NEW;
        IF types[1] <> 'bigint'::regtype OR types[2] <> ALL ('{smallint,integer,bigint}'::regtype[]) THEN
            RAISE datatype_mismatch USING HINT = hint,
                MESSAGE = format('column %s or %s has the wrong type for a gene', ids[1], keys[n]);
        ELSIF NOT is_empty THEN
            RETURN NEW;
        END IF;
        CONTINUE WHEN key IS NULL;
        filled := jsonb_populate_record(NEW, jsonb_build_object((parse_ident(ids[1]))[1], HOME.gene_next(key::bigint)));
        passes := cardinality(keys) = 1;
        IF NOT passes THEN
            EXECUTE format('SELECT %s FROM (SELECT ($1).*) AS new', checks) INTO passes USING filled;
        END IF;
        EXIT WHEN passes;
    END LOOP;
    IF passes IS NULL THEN
        RAISE not_null_violation USING MESSAGE = format('null key %s has no gene', keys[1]), HINT = 'Give the row a key, or an ID.';
    END IF;
    RETURN filled;
END $$;

$script$;

---- Running the script

    home CONSTANT pg_catalog.name := pg_catalog.current_schema();
    path CONSTANT pg_catalog.text := pg_catalog.current_setting('search_path');
    -- Those of the script's objects that exist. One in C is the extension's, or was until snowflake_eject().
    objects CONSTANT pg_catalog.text := $$
        SELECT * FROM (
            SELECT tableoid, oid, 'FUNCTION', oid::regprocedure::text, proowner, proacl, probin IS NOT NULL FROM pg_proc
            UNION ALL
            SELECT tableoid, oid, 'TYPE', oid::regtype::text, typowner, typacl, false FROM pg_type
            UNION ALL
            SELECT tableoid, oid, 'SEQUENCE', oid::regclass::text, relowner, relacl, false FROM pg_class WHERE relkind <> 'c'
        ) AS o (catalog, oid, kind, name, owner, acl, is_c)
        WHERE name IN (
            SELECT replace(replace(bare, 'timestamptz', 'timestamp with time zone'), 'HOME.', quote_ident($1) || '.')
            FROM regexp_matches($2, '(FUNCTION|TYPE|EXISTS) (HOME[.][a-z_]+([(][^)]*[)])?)', 'g') AS declared,
                 regexp_replace(declared[2], $re$,\s*OUT \w+ \w+| DEFAULT [^,)]+|(?<=[(,])\s*\w+ $re$, '', 'g') AS bare) $$;
    trusted pg_catalog.oid;
    owner pg_catalog.oid;
    grantee pg_catalog.oid;
    o record;
BEGIN
    PERFORM pg_catalog.set_config('search_path', 'pg_catalog, pg_temp', true);
    IF home IS NULL OR home ~ '^pg_' OR quote_ident(home) ~ E'[\\x27$%\\\\]' THEN
        RAISE invalid_schema_name USING MESSAGE = format('cannot install the portable edition in schema "%s"', home),
            HINT = 'Put a schema of yours first in search_path. Its name must have no quote, dollar, percent sign or backslash.';
    END IF;

    -- The edition is that of its first sequence's owner. We keep no part of one that the caller has no
    -- reason to trust. A schema's owner can replace anything in it, and so gets all that a superuser installs.
    SELECT CASE WHEN me.rolsuper THEN nspowner ELSE coalesce(relowner, me.oid) END,
           CASE WHEN pg_has_role(relowner, 'USAGE') AND (NOT me.rolsuper OR relowner = nspowner OR it.rolsuper) THEN relowner END
    INTO owner, trusted
    FROM pg_roles AS me, pg_namespace
    LEFT JOIN pg_class ON (relnamespace, relname) = (pg_namespace.oid, 'snowflake__plain_tickets')
    LEFT JOIN pg_roles AS it ON it.oid = relowner
    WHERE me.rolname = current_user AND nspname = home;
    FOR o IN EXECUTE objects || ' ORDER BY is_c DESC' USING home, script LOOP
        IF EXISTS (SELECT FROM pg_depend WHERE (classid, objid, deptype) = (o.catalog, o.oid, 'e')) THEN
            RAISE duplicate_object USING MESSAGE = format('%s belongs to an extension', o.name),
                HINT = 'To replace snowflake_ext by the portable edition, call snowflake_eject().';
        ELSIF o.is_c THEN
            trusted := NULL;
        ELSIF o.owner IS DISTINCT FROM trusted THEN
            RAISE duplicate_object USING MESSAGE = format('%s exists already, and belongs to %s', o.name, o.owner::regrole),
                HINT = 'To upgrade the portable edition, SET ROLE to its owner. Otherwise rename that object, or use another schema.';
        END IF;
    END LOOP;

    BEGIN
        EXECUTE replace(script, 'HOME.', quote_ident(home) || '.');
    EXCEPTION WHEN OTHERS THEN
        RAISE USING ERRCODE = SQLSTATE, MESSAGE = SQLERRM;  -- without the whole script as its context
    END;

    -- Whatever the default privileges are, nobody else may move a sequence, and the public functions can call the private ones.
    FOR o IN EXECUTE objects USING home, script LOOP
        FOR grantee IN SELECT DISTINCT a.grantee FROM aclexplode(o.acl) AS a WHERE o.kind = 'SEQUENCE' AND a.grantee <> o.owner LOOP
            EXECUTE format('REVOKE USAGE, UPDATE ON SEQUENCE %s FROM %s CASCADE', o.name,
                           CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END);
        END LOOP;
        EXECUTE format('ALTER %s %s OWNER TO %s', o.kind, o.name, owner::regrole);
        IF o.name ~ '^[^(]*[.]snowflake__' THEN
            EXECUTE format('GRANT %s ON %s %s TO PUBLIC', CASE o.kind WHEN 'SEQUENCE' THEN 'SELECT' ELSE 'ALL' END, o.kind, o.name);
        END IF;
    END LOOP;
    PERFORM set_config('search_path', path, true);
END $install$;
