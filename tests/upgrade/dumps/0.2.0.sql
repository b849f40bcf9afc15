-- Written by tests/old_dumps.py, with 0.2.0 on PostgreSQL 18.
-- The last values handed out: [2006515719105158774, 2006515719105158255, 500]
SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
SET xmloption = content;
SET client_min_messages = warning;
SET row_security = off;
CREATE SCHEMA shop;
ALTER SCHEMA shop OWNER TO shop;
CREATE EXTENSION IF NOT EXISTS snowflake_ext WITH SCHEMA public;
CREATE FUNCTION shop.snowflake_move_16975() RETURNS trigger
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'shop', 'public', 'pg_temp'
    AS $$
#variable_conflict use_variable
DECLARE
    old_1 bigint; new_1 bigint;
BEGIN
    IF TG_LEVEL OPERATOR(pg_catalog.=) 'STATEMENT' OR TG_TABLE_SCHEMA OPERATOR(pg_catalog.<>) 'shop' THEN
        IF TG_LEVEL OPERATOR(pg_catalog.=) 'STATEMENT' THEN
            RAISE object_in_use USING
                MESSAGE = pg_catalog.format('cannot truncate %s during a move', TG_RELID::regclass),
                HINT = 'Use DELETE, or end the move with snowflake_move_undo() or snowflake_move_finish().';
        ELSIF pg_catalog.to_regclass('shop.snowflake_move_16975_log') IS NULL THEN
            RETURN NULL;
        END IF;
    END IF;
    BEGIN
        old_1 := OLD."id"; new_1 := NEW."id";
    EXCEPTION WHEN undefined_column THEN
        RETURN NULL;
    END;
    IF old_1 IS DISTINCT FROM NULL THEN
        INSERT INTO shop.snowflake_move_16975_log VALUES (old_1);
    END IF;
    IF new_1 IS DISTINCT FROM NULL AND (ROW(old_1) OPERATOR(pg_catalog.=) ROW(new_1)) IS NOT TRUE THEN
        INSERT INTO shop.snowflake_move_16975_log VALUES (new_1);
    END IF;
    RETURN NULL;
END$$;
ALTER FUNCTION shop.snowflake_move_16975() OWNER TO shop;
CREATE FUNCTION shop.snowflake_move_16984() RETURNS trigger
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'shop', 'public', 'pg_temp'
    SET row_security TO 'off'
    SET lock_timeout TO '50'
    AS $$
#variable_conflict use_variable
DECLARE
    old_1 bigint; new_1 bigint;
BEGIN
    IF TG_LEVEL OPERATOR(pg_catalog.=) 'STATEMENT' OR TG_TABLE_SCHEMA OPERATOR(pg_catalog.<>) 'shop' THEN
        IF TG_LEVEL OPERATOR(pg_catalog.=) 'STATEMENT' THEN
            RAISE object_in_use USING
                MESSAGE = pg_catalog.format('cannot truncate %s during a move', TG_RELID::regclass),
                HINT = 'Use DELETE, or end the move with snowflake_move_undo() or snowflake_move_finish().';
        ELSIF pg_catalog.to_regclass('shop.snowflake_move_16984_log') IS NULL THEN
            RETURN NULL;
        END IF;
    END IF;
    BEGIN
        old_1 := OLD."id"; new_1 := NEW."id";
    EXCEPTION WHEN undefined_column THEN
        RETURN NULL;
    END;
    IF pg_catalog.current_setting('snowflake_move_16984.is_locked', true) OPERATOR(pg_catalog.=) 'on' IS NOT TRUE THEN
        DECLARE
            has_old CONSTANT boolean := old_1 IS DISTINCT FROM NULL;
            has_new CONSTANT boolean := new_1 IS DISTINCT FROM NULL AND (ROW(old_1) OPERATOR(pg_catalog.=) ROW(new_1)) IS NOT TRUE;
            was_found boolean := true;
        BEGIN
            
            IF has_old THEN
                DELETE FROM shop.ready_wide AS t WHERE ROW(t.id) OPERATOR(pg_catalog.=) ROW(old_1);
                was_found := FOUND;
            END IF;
            IF has_new THEN
                DELETE FROM shop.ready_wide AS t WHERE ROW(t.id) OPERATOR(pg_catalog.=) ROW(new_1);
                INSERT INTO shop.ready_wide (id, n) OVERRIDING SYSTEM VALUE SELECT s.id, s.n FROM shop.ready AS s WHERE ROW(s.id) OPERATOR(pg_catalog.=) ROW(new_1);
            END IF;
            IF has_old THEN
                INSERT INTO shop.ready_wide (id, n) OVERRIDING SYSTEM VALUE SELECT s.id, s.n FROM shop.ready AS s WHERE ROW(s.id) OPERATOR(pg_catalog.=) ROW(old_1);
            END IF;
            IF was_found OR FOUND
               OR pg_catalog.current_setting('transaction_isolation') OPERATOR(pg_catalog.=) 'read committed' THEN
                RETURN NULL;
            END IF;
        EXCEPTION
            WHEN serialization_failure THEN RAISE;
            WHEN lock_not_available THEN PERFORM pg_catalog.set_config('snowflake_move_16984.is_locked', 'on', true);
            WHEN OTHERS THEN NULL;
        END;
    END IF;
    SET LOCAL lock_timeout = 0;
    IF old_1 IS DISTINCT FROM NULL THEN
        INSERT INTO shop.snowflake_move_16984_log VALUES (old_1);
    END IF;
    IF new_1 IS DISTINCT FROM NULL AND (ROW(old_1) OPERATOR(pg_catalog.=) ROW(new_1)) IS NOT TRUE THEN
        INSERT INTO shop.snowflake_move_16984_log VALUES (new_1);
    END IF;
    RETURN NULL;
END$$;
ALTER FUNCTION shop.snowflake_move_16984() OWNER TO shop;
CREATE FUNCTION shop.snowflake_move_16993() RETURNS trigger
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'shop', 'public', 'pg_temp'
    SET row_security TO 'off'
    SET lock_timeout TO '50'
    AS $$
#variable_conflict use_variable
DECLARE
    old_1 bigint; new_1 bigint;
BEGIN
    IF TG_LEVEL OPERATOR(pg_catalog.=) 'STATEMENT' OR TG_TABLE_SCHEMA OPERATOR(pg_catalog.<>) 'shop' THEN
        IF TG_LEVEL OPERATOR(pg_catalog.=) 'STATEMENT' THEN
            RAISE object_in_use USING
                MESSAGE = pg_catalog.format('cannot truncate %s during a move', TG_RELID::regclass),
                HINT = 'Use DELETE, or end the move with snowflake_move_undo() or snowflake_move_finish().';
        ELSIF pg_catalog.to_regclass('shop.snowflake_move_16993_log') IS NULL THEN
            RETURN NULL;
        END IF;
    END IF;
    BEGIN
        old_1 := OLD."id"; new_1 := NEW."id";
    EXCEPTION WHEN undefined_column THEN
        RETURN NULL;
    END;
    IF pg_catalog.current_setting('snowflake_move_16993.is_locked', true) OPERATOR(pg_catalog.=) 'on' IS NOT TRUE THEN
        DECLARE
            has_old CONSTANT boolean := old_1 IS DISTINCT FROM NULL;
            has_new CONSTANT boolean := new_1 IS DISTINCT FROM NULL AND (ROW(old_1) OPERATOR(pg_catalog.=) ROW(new_1)) IS NOT TRUE;
            was_found boolean := true;
        BEGIN
            
            IF has_old THEN
                DELETE FROM shop.switched_wide AS t WHERE ROW(t.id) OPERATOR(pg_catalog.=) ROW(old_1);
                was_found := FOUND;
            END IF;
            IF has_new THEN
                DELETE FROM shop.switched_wide AS t WHERE ROW(t.id) OPERATOR(pg_catalog.=) ROW(new_1);
                INSERT INTO shop.switched_wide (id, n) OVERRIDING SYSTEM VALUE SELECT s.id, s.n FROM shop.switched AS s WHERE ROW(s.id) OPERATOR(pg_catalog.=) ROW(new_1);
            END IF;
            IF has_old THEN
                INSERT INTO shop.switched_wide (id, n) OVERRIDING SYSTEM VALUE SELECT s.id, s.n FROM shop.switched AS s WHERE ROW(s.id) OPERATOR(pg_catalog.=) ROW(old_1);
            END IF;
            IF was_found OR FOUND
               OR pg_catalog.current_setting('transaction_isolation') OPERATOR(pg_catalog.=) 'read committed' THEN
                RETURN NULL;
            END IF;
        EXCEPTION
            WHEN serialization_failure THEN RAISE;
            WHEN lock_not_available THEN PERFORM pg_catalog.set_config('snowflake_move_16993.is_locked', 'on', true);
            WHEN OTHERS THEN NULL;
        END;
    END IF;
    SET LOCAL lock_timeout = 0;
    IF old_1 IS DISTINCT FROM NULL THEN
        INSERT INTO shop.snowflake_move_16993_log VALUES (old_1);
    END IF;
    IF new_1 IS DISTINCT FROM NULL AND (ROW(old_1) OPERATOR(pg_catalog.=) ROW(new_1)) IS NOT TRUE THEN
        INSERT INTO shop.snowflake_move_16993_log VALUES (new_1);
    END IF;
    RETURN NULL;
END$$;
ALTER FUNCTION shop.snowflake_move_16993() OWNER TO shop;
CREATE FUNCTION shop.snowflake_move_17003() RETURNS trigger
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'shop', 'public', 'pg_temp'
    AS $$
#variable_conflict use_variable
DECLARE
    old_1 bigint; new_1 bigint;
BEGIN
    IF TG_LEVEL OPERATOR(pg_catalog.=) 'STATEMENT' OR TG_TABLE_SCHEMA OPERATOR(pg_catalog.<>) 'shop' THEN
        IF TG_LEVEL OPERATOR(pg_catalog.=) 'STATEMENT' THEN
            RAISE object_in_use USING
                MESSAGE = pg_catalog.format('cannot truncate %s during a move', TG_RELID::regclass),
                HINT = 'Use DELETE, or end the move with snowflake_move_undo() or snowflake_move_finish().';
        ELSIF pg_catalog.to_regclass('shop.snowflake_move_17003_log') IS NULL THEN
            RETURN NULL;
        END IF;
    END IF;
    BEGIN
        old_1 := OLD."id"; new_1 := NEW."id";
    EXCEPTION WHEN undefined_column THEN
        RETURN NULL;
    END;
    IF old_1 IS DISTINCT FROM NULL THEN
        INSERT INTO shop.snowflake_move_17003_log VALUES (old_1);
    END IF;
    IF new_1 IS DISTINCT FROM NULL AND (ROW(old_1) OPERATOR(pg_catalog.=) ROW(new_1)) IS NOT TRUE THEN
        INSERT INTO shop.snowflake_move_17003_log VALUES (new_1);
    END IF;
    RETURN NULL;
END$$;
ALTER FUNCTION shop.snowflake_move_17003() OWNER TO shop;
CREATE FUNCTION shop.snowflake_move_17016() RETURNS trigger
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'shop', 'public', 'pg_temp'
    AS $$
#variable_conflict use_variable
DECLARE
    old_1 bigint; new_1 bigint;
BEGIN
    IF TG_LEVEL OPERATOR(pg_catalog.=) 'STATEMENT' OR TG_TABLE_SCHEMA OPERATOR(pg_catalog.<>) 'shop' THEN
        IF TG_LEVEL OPERATOR(pg_catalog.=) 'STATEMENT' THEN
            RAISE object_in_use USING
                MESSAGE = pg_catalog.format('cannot truncate %s during a move', TG_RELID::regclass),
                HINT = 'Use DELETE, or end the move with snowflake_move_undo() or snowflake_move_finish().';
        ELSIF pg_catalog.to_regclass('shop.snowflake_move_17016_log') IS NULL THEN
            RETURN NULL;
        END IF;
    END IF;
    BEGIN
        old_1 := OLD."id"; new_1 := NEW."id";
    EXCEPTION WHEN undefined_column THEN
        RETURN NULL;
    END;
    IF old_1 IS DISTINCT FROM NULL THEN
        INSERT INTO shop.snowflake_move_17016_log VALUES (old_1);
    END IF;
    IF new_1 IS DISTINCT FROM NULL AND (ROW(old_1) OPERATOR(pg_catalog.=) ROW(new_1)) IS NOT TRUE THEN
        INSERT INTO shop.snowflake_move_17016_log VALUES (new_1);
    END IF;
    RETURN NULL;
END$$;
ALTER FUNCTION shop.snowflake_move_17016() OWNER TO shop;
CREATE FUNCTION shop.snowflake_move_17022() RETURNS trigger
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'shop', 'public', 'pg_temp'
    AS $$
#variable_conflict use_variable
DECLARE
    old_1 bigint; new_1 bigint;
BEGIN
    IF TG_LEVEL OPERATOR(pg_catalog.=) 'STATEMENT' OR TG_TABLE_SCHEMA OPERATOR(pg_catalog.<>) 'shop' THEN
        IF TG_LEVEL OPERATOR(pg_catalog.=) 'STATEMENT' THEN
            RAISE object_in_use USING
                MESSAGE = pg_catalog.format('cannot truncate %s during a move', TG_RELID::regclass),
                HINT = 'Use DELETE, or end the move with snowflake_move_undo() or snowflake_move_finish().';
        ELSIF pg_catalog.to_regclass('shop.snowflake_move_17022_log') IS NULL THEN
            RETURN NULL;
        END IF;
    END IF;
    BEGIN
        old_1 := OLD."id"; new_1 := NEW."id";
    EXCEPTION WHEN undefined_column THEN
        RETURN NULL;
    END;
    IF old_1 IS DISTINCT FROM NULL THEN
        INSERT INTO shop.snowflake_move_17022_log VALUES (old_1);
    END IF;
    IF new_1 IS DISTINCT FROM NULL AND (ROW(old_1) OPERATOR(pg_catalog.=) ROW(new_1)) IS NOT TRUE THEN
        INSERT INTO shop.snowflake_move_17022_log VALUES (new_1);
    END IF;
    RETURN NULL;
END$$;
ALTER FUNCTION shop.snowflake_move_17022() OWNER TO shop;
SET default_tablespace = '';
CREATE TABLE public.by_int (
    user_id integer
)
PARTITION BY HASH (user_id public.gene_key_int4_ops);
ALTER TABLE public.by_int OWNER TO postgres;
SET default_table_access_method = heap;
CREATE TABLE public.by_int_0 (
    user_id integer
);
ALTER TABLE public.by_int_0 OWNER TO postgres;
CREATE TABLE public.by_int_1 (
    user_id integer
);
ALTER TABLE public.by_int_1 OWNER TO postgres;
CREATE TABLE public.by_int_2 (
    user_id integer
);
ALTER TABLE public.by_int_2 OWNER TO postgres;
CREATE TABLE public.by_order_id (
    order_id bigint NOT NULL,
    user_id bigint NOT NULL,
    CONSTRAINT by_order_id_check CHECK (public.gene_matches(order_id, user_id))
)
PARTITION BY HASH (order_id public.gene_id_ops);
ALTER TABLE public.by_order_id OWNER TO postgres;
CREATE TABLE public.by_order_id_0 (
    order_id bigint CONSTRAINT by_order_id_order_id_not_null NOT NULL,
    user_id bigint CONSTRAINT by_order_id_user_id_not_null NOT NULL,
    CONSTRAINT by_order_id_check CHECK (public.gene_matches(order_id, user_id))
);
ALTER TABLE public.by_order_id_0 OWNER TO postgres;
CREATE TABLE public.by_order_id_1 (
    order_id bigint CONSTRAINT by_order_id_order_id_not_null NOT NULL,
    user_id bigint CONSTRAINT by_order_id_user_id_not_null NOT NULL,
    CONSTRAINT by_order_id_check CHECK (public.gene_matches(order_id, user_id))
);
ALTER TABLE public.by_order_id_1 OWNER TO postgres;
CREATE TABLE public.by_order_id_2 (
    order_id bigint CONSTRAINT by_order_id_order_id_not_null NOT NULL,
    user_id bigint CONSTRAINT by_order_id_user_id_not_null NOT NULL,
    CONSTRAINT by_order_id_check CHECK (public.gene_matches(order_id, user_id))
);
ALTER TABLE public.by_order_id_2 OWNER TO postgres;
CREATE TABLE public.by_order_id_3 (
    order_id bigint CONSTRAINT by_order_id_order_id_not_null NOT NULL,
    user_id bigint CONSTRAINT by_order_id_user_id_not_null NOT NULL,
    CONSTRAINT by_order_id_check CHECK (public.gene_matches(order_id, user_id))
);
ALTER TABLE public.by_order_id_3 OWNER TO postgres;
CREATE TABLE public.by_order_id_4 (
    order_id bigint CONSTRAINT by_order_id_order_id_not_null NOT NULL,
    user_id bigint CONSTRAINT by_order_id_user_id_not_null NOT NULL,
    CONSTRAINT by_order_id_check CHECK (public.gene_matches(order_id, user_id))
);
ALTER TABLE public.by_order_id_4 OWNER TO postgres;
CREATE TABLE public.by_order_id_5 (
    order_id bigint CONSTRAINT by_order_id_order_id_not_null NOT NULL,
    user_id bigint CONSTRAINT by_order_id_user_id_not_null NOT NULL,
    CONSTRAINT by_order_id_check CHECK (public.gene_matches(order_id, user_id))
);
ALTER TABLE public.by_order_id_5 OWNER TO postgres;
CREATE TABLE public.by_user_id (
    order_id bigint NOT NULL,
    user_id bigint NOT NULL,
    CONSTRAINT by_user_id_check CHECK (public.gene_matches(order_id, user_id))
)
PARTITION BY HASH (user_id public.gene_key_ops);
ALTER TABLE public.by_user_id OWNER TO postgres;
CREATE TABLE public.by_user_id_0 (
    order_id bigint CONSTRAINT by_user_id_order_id_not_null NOT NULL,
    user_id bigint CONSTRAINT by_user_id_user_id_not_null NOT NULL,
    CONSTRAINT by_user_id_check CHECK (public.gene_matches(order_id, user_id))
);
ALTER TABLE public.by_user_id_0 OWNER TO postgres;
CREATE TABLE public.by_user_id_1 (
    order_id bigint CONSTRAINT by_user_id_order_id_not_null NOT NULL,
    user_id bigint CONSTRAINT by_user_id_user_id_not_null NOT NULL,
    CONSTRAINT by_user_id_check CHECK (public.gene_matches(order_id, user_id))
);
ALTER TABLE public.by_user_id_1 OWNER TO postgres;
CREATE TABLE public.by_user_id_2 (
    order_id bigint CONSTRAINT by_user_id_order_id_not_null NOT NULL,
    user_id bigint CONSTRAINT by_user_id_user_id_not_null NOT NULL,
    CONSTRAINT by_user_id_check CHECK (public.gene_matches(order_id, user_id))
);
ALTER TABLE public.by_user_id_2 OWNER TO postgres;
CREATE TABLE public.by_user_id_3 (
    order_id bigint CONSTRAINT by_user_id_order_id_not_null NOT NULL,
    user_id bigint CONSTRAINT by_user_id_user_id_not_null NOT NULL,
    CONSTRAINT by_user_id_check CHECK (public.gene_matches(order_id, user_id))
);
ALTER TABLE public.by_user_id_3 OWNER TO postgres;
CREATE TABLE public.by_user_id_4 (
    order_id bigint CONSTRAINT by_user_id_order_id_not_null NOT NULL,
    user_id bigint CONSTRAINT by_user_id_user_id_not_null NOT NULL,
    CONSTRAINT by_user_id_check CHECK (public.gene_matches(order_id, user_id))
);
ALTER TABLE public.by_user_id_4 OWNER TO postgres;
CREATE TABLE public.by_user_id_5 (
    order_id bigint CONSTRAINT by_user_id_order_id_not_null NOT NULL,
    user_id bigint CONSTRAINT by_user_id_user_id_not_null NOT NULL,
    CONSTRAINT by_user_id_check CHECK (public.gene_matches(order_id, user_id))
);
ALTER TABLE public.by_user_id_5 OWNER TO postgres;
CREATE TABLE public.by_user_id_6 (
    order_id bigint CONSTRAINT by_user_id_order_id_not_null NOT NULL,
    user_id bigint CONSTRAINT by_user_id_user_id_not_null NOT NULL,
    CONSTRAINT by_user_id_check CHECK (public.gene_matches(order_id, user_id))
);
ALTER TABLE public.by_user_id_6 OWNER TO postgres;
CREATE TABLE public.by_user_id_7 (
    order_id bigint CONSTRAINT by_user_id_order_id_not_null NOT NULL,
    user_id bigint CONSTRAINT by_user_id_user_id_not_null NOT NULL,
    CONSTRAINT by_user_id_check CHECK (public.gene_matches(order_id, user_id))
);
ALTER TABLE public.by_user_id_7 OWNER TO postgres;
CREATE VIEW public.counters AS
 SELECT name,
    current,
    segment,
    owner,
    sequence
   FROM public.snowflake_counters;
ALTER VIEW public.counters OWNER TO postgres;
CREATE TABLE public.decoded (
    id bigint,
    results text
);
ALTER TABLE public.decoded OWNER TO postgres;
CREATE VIEW public.health AS
 SELECT snowflake_status.problem,
    snowflake_status.gene_problem,
    l.name,
    l.definition,
    l.epoch,
    l.tick,
    l.workers,
    l.ids_per_second,
    l.expires_at
   FROM public.snowflake_status,
    public.snowflake_layouts l;
ALTER VIEW public.health OWNER TO postgres;
CREATE TABLE public.notes (
    id bigint DEFAULT public.snowflake_next() NOT NULL
);
ALTER TABLE public.notes OWNER TO postgres;
CREATE TABLE public.old (
    id bigint DEFAULT public.snowflake_next() NOT NULL,
    uuid uuid DEFAULT public.comb_uuid()
);
ALTER TABLE public.old OWNER TO postgres;
CREATE SEQUENCE public.old_id_seq
    AS integer
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.old_id_seq OWNER TO postgres;
CREATE TABLE shop.adopted (
    id integer NOT NULL,
    n integer
);
ALTER TABLE shop.adopted OWNER TO shop;
CREATE SEQUENCE shop.adopted_id_seq
    AS integer
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE shop.adopted_id_seq OWNER TO shop;
ALTER SEQUENCE shop.adopted_id_seq OWNED BY shop.adopted.id;
CREATE TABLE shop.copying (
    id integer NOT NULL,
    n integer
);
ALTER TABLE shop.copying OWNER TO shop;
CREATE TABLE shop.copying_wide (
    id bigint CONSTRAINT copying_id_not_null NOT NULL,
    n integer
);
ALTER TABLE shop.copying_wide OWNER TO shop;
CREATE TABLE shop.lines (
    id integer NOT NULL
);
ALTER TABLE shop.lines OWNER TO shop;
CREATE TABLE shop.ready (
    id integer NOT NULL,
    n integer
);
ALTER TABLE shop.ready OWNER TO shop;
CREATE TABLE shop.ready_wide (
    id bigint CONSTRAINT ready_id_not_null NOT NULL,
    n integer
);
ALTER TABLE shop.ready_wide OWNER TO shop;
CREATE TABLE shop.resharded (
    id bigint NOT NULL,
    n integer
)
PARTITION BY HASH (id public.gene_key_ops);
ALTER TABLE shop.resharded OWNER TO shop;
CREATE TABLE shop.resharded_0 (
    id bigint CONSTRAINT resharded_id_not_null NOT NULL,
    n integer
);
ALTER TABLE shop.resharded_0 OWNER TO shop;
CREATE TABLE shop.resharded_1 (
    id bigint CONSTRAINT resharded_id_not_null NOT NULL,
    n integer
);
ALTER TABLE shop.resharded_1 OWNER TO shop;
CREATE TABLE shop.snowflake_move_16975 (
    version integer,
    kind text,
    source regclass,
    target regclass,
    key name[],
    shape text[],
    phase text,
    is_switched boolean,
    copied_to text[],
    last_key text[],
    rows_copied bigint,
    rows_total bigint,
    started_at timestamp with time zone,
    eta timestamp with time zone,
    unvalidated text[],
    runner uuid
);
ALTER TABLE ONLY shop.snowflake_move_16975 REPLICA IDENTITY FULL;
ALTER TABLE shop.snowflake_move_16975 OWNER TO shop;
CREATE TABLE shop.snowflake_move_16975_log (
    key_1 bigint,
    writer xid8 DEFAULT pg_current_xact_id()
);
ALTER TABLE ONLY shop.snowflake_move_16975_log REPLICA IDENTITY FULL;
ALTER TABLE shop.snowflake_move_16975_log OWNER TO shop;
CREATE VIEW shop.snowflake_move_16975_guard AS
 SELECT
   FROM ( SELECT copying.id,
            copying.n
           FROM shop.copying) a,
    ( SELECT copying_wide.id,
            copying_wide.n
           FROM shop.copying_wide) b,
    ( SELECT snowflake_move_16975_log.key_1,
            snowflake_move_16975_log.writer
           FROM shop.snowflake_move_16975_log) c
  WHERE (ARRAY['shop.copying'::regclass, 'shop.copying_wide'::regclass, 'shop.snowflake_move_16975'::regclass] IS NULL);
ALTER VIEW shop.snowflake_move_16975_guard OWNER TO shop;
CREATE TABLE shop.snowflake_move_16984 (
    version integer,
    kind text,
    source regclass,
    target regclass,
    key name[],
    shape text[],
    phase text,
    is_switched boolean,
    copied_to text[],
    last_key text[],
    rows_copied bigint,
    rows_total bigint,
    started_at timestamp with time zone,
    eta timestamp with time zone,
    unvalidated text[],
    runner uuid
);
ALTER TABLE ONLY shop.snowflake_move_16984 REPLICA IDENTITY FULL;
ALTER TABLE shop.snowflake_move_16984 OWNER TO shop;
CREATE TABLE shop.snowflake_move_16984_log (
    key_1 bigint,
    writer xid8 DEFAULT pg_current_xact_id()
);
ALTER TABLE ONLY shop.snowflake_move_16984_log REPLICA IDENTITY FULL;
ALTER TABLE shop.snowflake_move_16984_log OWNER TO shop;
CREATE VIEW shop.snowflake_move_16984_guard AS
 SELECT
   FROM ( SELECT ready.id,
            ready.n
           FROM shop.ready) a,
    ( SELECT ready_wide.id,
            ready_wide.n
           FROM shop.ready_wide) b,
    ( SELECT snowflake_move_16984_log.key_1,
            snowflake_move_16984_log.writer
           FROM shop.snowflake_move_16984_log) c
  WHERE (ARRAY['shop.ready'::regclass, 'shop.ready_wide'::regclass, 'shop.snowflake_move_16984'::regclass] IS NULL);
ALTER VIEW shop.snowflake_move_16984_guard OWNER TO shop;
CREATE TABLE shop.snowflake_move_16993 (
    version integer,
    kind text,
    source regclass,
    target regclass,
    key name[],
    shape text[],
    phase text,
    is_switched boolean,
    copied_to text[],
    last_key text[],
    rows_copied bigint,
    rows_total bigint,
    started_at timestamp with time zone,
    eta timestamp with time zone,
    unvalidated text[],
    runner uuid
);
ALTER TABLE ONLY shop.snowflake_move_16993 REPLICA IDENTITY FULL;
ALTER TABLE shop.snowflake_move_16993 OWNER TO shop;
CREATE TABLE shop.snowflake_move_16993_log (
    key_1 bigint,
    writer xid8 DEFAULT pg_current_xact_id()
);
ALTER TABLE ONLY shop.snowflake_move_16993_log REPLICA IDENTITY FULL;
ALTER TABLE shop.snowflake_move_16993_log OWNER TO shop;
CREATE TABLE shop.switched (
    id bigint NOT NULL,
    n integer
);
ALTER TABLE shop.switched OWNER TO shop;
CREATE TABLE shop.switched_wide (
    id integer CONSTRAINT switched_id_not_null NOT NULL,
    n integer
);
ALTER TABLE shop.switched_wide OWNER TO shop;
CREATE VIEW shop.snowflake_move_16993_guard AS
 SELECT
   FROM ( SELECT switched_wide.id,
            switched_wide.n
           FROM shop.switched_wide) a,
    ( SELECT switched.id,
            switched.n
           FROM shop.switched) b,
    ( SELECT snowflake_move_16993_log.key_1,
            snowflake_move_16993_log.writer
           FROM shop.snowflake_move_16993_log) c
  WHERE (ARRAY['shop.switched_wide'::regclass, 'shop.switched'::regclass, 'shop.snowflake_move_16993'::regclass] IS NULL);
ALTER VIEW shop.snowflake_move_16993_guard OWNER TO shop;
CREATE TABLE shop.snowflake_move_17003 (
    version integer,
    kind text,
    source regclass,
    target regclass,
    key name[],
    shape text[],
    phase text,
    is_switched boolean,
    copied_to text[],
    last_key text[],
    rows_copied bigint,
    rows_total bigint,
    started_at timestamp with time zone,
    eta timestamp with time zone,
    unvalidated text[],
    runner uuid
);
ALTER TABLE ONLY shop.snowflake_move_17003 REPLICA IDENTITY FULL;
ALTER TABLE shop.snowflake_move_17003 OWNER TO shop;
CREATE TABLE shop.snowflake_move_17003_log (
    key_1 bigint,
    writer xid8 DEFAULT pg_current_xact_id()
);
ALTER TABLE ONLY shop.snowflake_move_17003_log REPLICA IDENTITY FULL;
ALTER TABLE shop.snowflake_move_17003_log OWNER TO shop;
CREATE TABLE shop.snowflake_move_17003_new (
    id bigint CONSTRAINT adopted_id_not_null NOT NULL,
    n integer
);
ALTER TABLE shop.snowflake_move_17003_new OWNER TO shop;
CREATE VIEW shop.snowflake_move_17003_guard AS
 SELECT
   FROM ( SELECT adopted.id,
            adopted.n
           FROM shop.adopted) a,
    ( SELECT snowflake_move_17003_new.id,
            snowflake_move_17003_new.n
           FROM shop.snowflake_move_17003_new) b,
    ( SELECT snowflake_move_17003_log.key_1,
            snowflake_move_17003_log.writer
           FROM shop.snowflake_move_17003_log) c
  WHERE (ARRAY['shop.adopted'::regclass, 'shop.snowflake_move_17003_new'::regclass, 'shop.snowflake_move_17003'::regclass] IS NULL);
ALTER VIEW shop.snowflake_move_17003_guard OWNER TO shop;
CREATE TABLE shop.snowflake_move_17016 (
    version integer,
    kind text,
    source regclass,
    target regclass,
    key name[],
    shape text[],
    phase text,
    is_switched boolean,
    copied_to text[],
    last_key text[],
    rows_copied bigint,
    rows_total bigint,
    started_at timestamp with time zone,
    eta timestamp with time zone,
    unvalidated text[],
    runner uuid
);
ALTER TABLE ONLY shop.snowflake_move_17016 REPLICA IDENTITY FULL;
ALTER TABLE shop.snowflake_move_17016 OWNER TO shop;
CREATE TABLE shop.snowflake_move_17016_log (
    key_1 bigint,
    writer xid8 DEFAULT pg_current_xact_id()
);
ALTER TABLE ONLY shop.snowflake_move_17016_log REPLICA IDENTITY FULL;
ALTER TABLE shop.snowflake_move_17016_log OWNER TO shop;
CREATE TABLE shop.snowflake_move_17016_new (
    id bigint,
    n integer
)
PARTITION BY HASH (id public.gene_key_ops);
ALTER TABLE shop.snowflake_move_17016_new OWNER TO shop;
CREATE TABLE shop.split (
    id bigint NOT NULL,
    n integer
)
PARTITION BY HASH (id public.gene_key_ops);
ALTER TABLE shop.split OWNER TO shop;
CREATE TABLE shop.snowflake_move_17016_new_0 (
    id bigint CONSTRAINT split_id_not_null NOT NULL,
    n integer,
    CONSTRAINT snowflake_move CHECK (satisfies_hash_partition(('shop.split'::regclass)::oid, 2, 0, id))
);
ALTER TABLE shop.snowflake_move_17016_new_0 OWNER TO shop;
CREATE TABLE shop.snowflake_move_17016_new_1 (
    id bigint CONSTRAINT split_id_not_null NOT NULL,
    n integer,
    CONSTRAINT snowflake_move CHECK (satisfies_hash_partition(('shop.split'::regclass)::oid, 2, 1, id))
);
ALTER TABLE shop.snowflake_move_17016_new_1 OWNER TO shop;
CREATE TABLE shop.split_0 (
    id bigint CONSTRAINT split_id_not_null NOT NULL,
    n integer
);
ALTER TABLE shop.split_0 OWNER TO shop;
CREATE VIEW shop.snowflake_move_17016_guard AS
 SELECT
   FROM ( SELECT split_0.id,
            split_0.n
           FROM shop.split_0) a,
    ( SELECT snowflake_move_17016_new.id,
            snowflake_move_17016_new.n
           FROM shop.snowflake_move_17016_new) b,
    ( SELECT snowflake_move_17016_log.key_1,
            snowflake_move_17016_log.writer
           FROM shop.snowflake_move_17016_log) c
  WHERE (ARRAY['shop.split_0'::regclass, 'shop.snowflake_move_17016_new'::regclass, 'shop.snowflake_move_17016_new_0'::regclass, 'shop.snowflake_move_17016_new_1'::regclass, 'shop.snowflake_move_17016'::regclass] IS NULL);
ALTER VIEW shop.snowflake_move_17016_guard OWNER TO shop;
CREATE TABLE shop.snowflake_move_17022 (
    version integer,
    kind text,
    source regclass,
    target regclass,
    key name[],
    shape text[],
    phase text,
    is_switched boolean,
    copied_to text[],
    last_key text[],
    rows_copied bigint,
    rows_total bigint,
    started_at timestamp with time zone,
    eta timestamp with time zone,
    unvalidated text[],
    runner uuid
);
ALTER TABLE ONLY shop.snowflake_move_17022 REPLICA IDENTITY FULL;
ALTER TABLE shop.snowflake_move_17022 OWNER TO shop;
CREATE TABLE shop.snowflake_move_17022_log (
    key_1 bigint,
    writer xid8 DEFAULT pg_current_xact_id()
);
ALTER TABLE ONLY shop.snowflake_move_17022_log REPLICA IDENTITY FULL;
ALTER TABLE shop.snowflake_move_17022_log OWNER TO shop;
CREATE TABLE shop.snowflake_move_17022_new (
    id bigint CONSTRAINT resharded_id_not_null NOT NULL,
    n integer
)
PARTITION BY HASH (id public.gene_key_ops);
ALTER TABLE shop.snowflake_move_17022_new OWNER TO shop;
CREATE TABLE shop.snowflake_move_17022_new_0 (
    id bigint CONSTRAINT resharded_id_not_null NOT NULL,
    n integer
);
ALTER TABLE shop.snowflake_move_17022_new_0 OWNER TO shop;
CREATE TABLE shop.snowflake_move_17022_new_1 (
    id bigint CONSTRAINT resharded_id_not_null NOT NULL,
    n integer
);
ALTER TABLE shop.snowflake_move_17022_new_1 OWNER TO shop;
CREATE TABLE shop.snowflake_move_17022_new_2 (
    id bigint CONSTRAINT resharded_id_not_null NOT NULL,
    n integer
);
ALTER TABLE shop.snowflake_move_17022_new_2 OWNER TO shop;
CREATE VIEW shop.snowflake_move_17022_guard AS
 SELECT
   FROM ( SELECT resharded.id,
            resharded.n
           FROM shop.resharded) a,
    ( SELECT snowflake_move_17022_new.id,
            snowflake_move_17022_new.n
           FROM shop.snowflake_move_17022_new) b,
    ( SELECT snowflake_move_17022_log.key_1,
            snowflake_move_17022_log.writer
           FROM shop.snowflake_move_17022_log) c
  WHERE (ARRAY['shop.resharded'::regclass, 'shop.resharded_0'::regclass, 'shop.resharded_1'::regclass, 'shop.snowflake_move_17022_new'::regclass, 'shop.snowflake_move_17022_new_0'::regclass, 'shop.snowflake_move_17022_new_1'::regclass, 'shop.snowflake_move_17022_new_2'::regclass, 'shop.snowflake_move_17022'::regclass] IS NULL);
ALTER VIEW shop.snowflake_move_17022_guard OWNER TO shop;
CREATE VIEW shop.total AS
 SELECT sum(n) AS sum
   FROM shop.switched;
ALTER VIEW shop.total OWNER TO shop;
CREATE SEQUENCE snowflake_counter."#ca75507b730586fdd16de56aef0e758b4c5ef3624337cb60a7a52d9a5c5251"
    START WITH 1
    INCREMENT BY 1
    MINVALUE -9223372036854775808
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE snowflake_counter."#ca75507b730586fdd16de56aef0e758b4c5ef3624337cb60a7a52d9a5c5251" OWNER TO postgres;
COMMENT ON SEQUENCE snowflake_counter."#ca75507b730586fdd16de56aef0e758b4c5ef3624337cb60a7a52d9a5c5251" IS 'snowflake_ext: segment 3, name "long long long long long long long long long long long long long long long long long long long long "';
CREATE SEQUENCE snowflake_counter."o'dd ""名"""
    START WITH 500
    INCREMENT BY 1
    MINVALUE -9223372036854775808
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE snowflake_counter."o'dd ""名""" OWNER TO postgres;
COMMENT ON SEQUENCE snowflake_counter."o'dd ""名""" IS 'for invoices
snowflake_ext: segment 77, name "o''dd "名""';
ALTER TABLE ONLY public.by_int ATTACH PARTITION public.by_int_0 FOR VALUES WITH (modulus 3, remainder 0);
ALTER TABLE ONLY public.by_int ATTACH PARTITION public.by_int_1 FOR VALUES WITH (modulus 3, remainder 1);
ALTER TABLE ONLY public.by_int ATTACH PARTITION public.by_int_2 FOR VALUES WITH (modulus 3, remainder 2);
ALTER TABLE ONLY public.by_order_id ATTACH PARTITION public.by_order_id_0 FOR VALUES WITH (modulus 6, remainder 0);
ALTER TABLE ONLY public.by_order_id ATTACH PARTITION public.by_order_id_1 FOR VALUES WITH (modulus 6, remainder 1);
ALTER TABLE ONLY public.by_order_id ATTACH PARTITION public.by_order_id_2 FOR VALUES WITH (modulus 6, remainder 2);
ALTER TABLE ONLY public.by_order_id ATTACH PARTITION public.by_order_id_3 FOR VALUES WITH (modulus 6, remainder 3);
ALTER TABLE ONLY public.by_order_id ATTACH PARTITION public.by_order_id_4 FOR VALUES WITH (modulus 6, remainder 4);
ALTER TABLE ONLY public.by_order_id ATTACH PARTITION public.by_order_id_5 FOR VALUES WITH (modulus 6, remainder 5);
ALTER TABLE ONLY public.by_user_id ATTACH PARTITION public.by_user_id_0 FOR VALUES WITH (modulus 8, remainder 0);
ALTER TABLE ONLY public.by_user_id ATTACH PARTITION public.by_user_id_1 FOR VALUES WITH (modulus 8, remainder 1);
ALTER TABLE ONLY public.by_user_id ATTACH PARTITION public.by_user_id_2 FOR VALUES WITH (modulus 8, remainder 2);
ALTER TABLE ONLY public.by_user_id ATTACH PARTITION public.by_user_id_3 FOR VALUES WITH (modulus 8, remainder 3);
ALTER TABLE ONLY public.by_user_id ATTACH PARTITION public.by_user_id_4 FOR VALUES WITH (modulus 8, remainder 4);
ALTER TABLE ONLY public.by_user_id ATTACH PARTITION public.by_user_id_5 FOR VALUES WITH (modulus 8, remainder 5);
ALTER TABLE ONLY public.by_user_id ATTACH PARTITION public.by_user_id_6 FOR VALUES WITH (modulus 8, remainder 6);
ALTER TABLE ONLY public.by_user_id ATTACH PARTITION public.by_user_id_7 FOR VALUES WITH (modulus 8, remainder 7);
ALTER TABLE ONLY shop.resharded ATTACH PARTITION shop.resharded_0 FOR VALUES WITH (modulus 2, remainder 0);
ALTER TABLE ONLY shop.resharded ATTACH PARTITION shop.resharded_1 FOR VALUES WITH (modulus 2, remainder 1);
ALTER TABLE ONLY shop.snowflake_move_17016_new ATTACH PARTITION shop.snowflake_move_17016_new_0 FOR VALUES WITH (modulus 2, remainder 0);
ALTER TABLE ONLY shop.snowflake_move_17016_new ATTACH PARTITION shop.snowflake_move_17016_new_1 FOR VALUES WITH (modulus 2, remainder 1);
ALTER TABLE ONLY shop.snowflake_move_17022_new ATTACH PARTITION shop.snowflake_move_17022_new_0 FOR VALUES WITH (modulus 3, remainder 0);
ALTER TABLE ONLY shop.snowflake_move_17022_new ATTACH PARTITION shop.snowflake_move_17022_new_1 FOR VALUES WITH (modulus 3, remainder 1);
ALTER TABLE ONLY shop.snowflake_move_17022_new ATTACH PARTITION shop.snowflake_move_17022_new_2 FOR VALUES WITH (modulus 3, remainder 2);
ALTER TABLE ONLY shop.split ATTACH PARTITION shop.split_0 FOR VALUES WITH (modulus 1, remainder 0);
ALTER TABLE ONLY shop.adopted ALTER COLUMN id SET DEFAULT nextval('shop.adopted_id_seq'::regclass);
COPY public.by_int_0 (user_id) FROM stdin;
-97
-94
-91
-88
-85
-82
-79
-76
-73
-70
-67
-64
-61
-58
-55
-52
-49
-46
-43
-40
-37
-34
-31
-28
-25
-22
-19
-16
-13
-10
-7
-4
-1
0
3
6
9
12
15
18
21
24
27
30
33
36
39
42
45
48
51
54
57
60
63
66
69
72
75
78
81
84
87
90
93
96
99
\.
COPY public.by_int_1 (user_id) FROM stdin;
-99
-96
-93
-90
-87
-84
-81
-78
-75
-72
-69
-66
-63
-60
-57
-54
-51
-48
-45
-42
-39
-36
-33
-30
-27
-24
-21
-18
-15
-12
-9
-6
-3
1
4
7
10
13
16
19
22
25
28
31
34
37
40
43
46
49
52
55
58
61
64
67
70
73
76
79
82
85
88
91
94
97
\.
COPY public.by_int_2 (user_id) FROM stdin;
-98
-95
-92
-89
-86
-83
-80
-77
-74
-71
-68
-65
-62
-59
-56
-53
-50
-47
-44
-41
-38
-35
-32
-29
-26
-23
-20
-17
-14
-11
-8
-5
-2
2
5
8
11
14
17
20
23
26
29
32
35
38
41
44
47
50
53
56
59
62
65
68
71
74
77
80
83
86
89
92
95
98
\.
COPY public.by_order_id_0 (order_id, user_id) FROM stdin;
2006515718572378221	-94
2006515718576578627	-88
2006515718576584776	-82
2006515718576590917	-76
2006515718576597059	-70
2006515718576603220	-64
2006515718576609395	-58
2006515718576615515	-52
2006515718576621674	-46
2006515718576627816	-40
2006515718580828263	-34
2006515718580834371	-28
2006515718580840530	-22
2006515718580846663	-16
2006515718580852816	-10
2006515718580858970	-4
2006515718576668790	0
2006515718576674936	6
2006515718576681062	12
2006515718576687187	18
2006515718576693340	24
2006515718580893788	30
2006515718580899940	36
2006515718580906074	42
2006515718580912252	48
2006515718580918385	54
2006515718580924527	60
2006515718580930626	66
2006515718580936790	72
2006515718580942933	78
2006515718585143400	84
2006515718585149513	90
2006515718585155704	96
\.
COPY public.by_order_id_1 (order_id, user_id) FROM stdin;
2006515718568178776	-99
2006515718572379202	-93
2006515718576579689	-87
2006515718576585794	-81
2006515718576591971	-75
2006515718576598127	-69
2006515718576604255	-63
2006515718576610425	-57
2006515718576616528	-51
2006515718576622673	-45
2006515718576628827	-39
2006515718580829294	-33
2006515718580835408	-27
2006515718580841539	-21
2006515718580847686	-15
2006515718580853851	-9
2006515718580859992	-3
2006515718576669788	1
2006515718576675935	7
2006515718576682061	13
2006515718576688207	19
2006515718576694342	25
2006515718580894789	31
2006515718580900944	37
2006515718580907115	43
2006515718580913229	49
2006515718580919368	55
2006515718580925554	61
2006515718580931649	67
2006515718580937808	73
2006515718580943965	79
2006515718585144410	85
2006515718585150567	91
2006515718585156697	97
\.
COPY public.by_order_id_2 (order_id, user_id) FROM stdin;
2006515718568179805	-98
2006515718576574575	-92
2006515718576580691	-86
2006515718576586859	-80
2006515718576592990	-74
2006515718576599141	-68
2006515718576605298	-62
2006515718576611424	-56
2006515718576617551	-50
2006515718576623701	-44
2006515718576629831	-38
2006515718580830329	-32
2006515718580836440	-26
2006515718580842564	-20
2006515718580848764	-14
2006515718580854901	-8
2006515718580860999	-2
2006515718576670808	2
2006515718576676979	8
2006515718576683078	14
2006515718576689218	20
2006515718576695379	26
2006515718580895830	32
2006515718580901982	38
2006515718580908142	44
2006515718580914242	50
2006515718580920447	56
2006515718580926575	62
2006515718580932692	68
2006515718580938872	74
2006515718580945012	80
2006515718585145425	86
2006515718585151578	92
2006515718585157701	98
\.
COPY public.by_order_id_3 (order_id, user_id) FROM stdin;
2006515718568180850	-97
2006515718576575569	-91
2006515718576581731	-85
2006515718576587886	-79
2006515718576594030	-73
2006515718576600146	-67
2006515718576606302	-61
2006515718576612457	-55
2006515718576618592	-49
2006515718576624736	-43
2006515718576630864	-37
2006515718580831313	-31
2006515718580837491	-25
2006515718580843633	-19
2006515718580849764	-13
2006515718580855884	-7
2006515718580862032	-1
2006515718576671870	3
2006515718576678008	9
2006515718576684159	15
2006515718576690292	21
2006515718580890693	27
2006515718580896837	33
2006515718580903002	39
2006515718580909145	45
2006515718580915294	51
2006515718580921427	57
2006515718580927579	63
2006515718580933735	69
2006515718580939847	75
2006515718580946008	81
2006515718585146488	87
2006515718585152605	93
2006515718585158729	99
\.
COPY public.by_order_id_4 (order_id, user_id) FROM stdin;
2006515718572376168	-96
2006515718576576584	-90
2006515718576582742	-84
2006515718576588886	-78
2006515718576595067	-72
2006515718576601173	-66
2006515718576607334	-60
2006515718576613448	-54
2006515718576619605	-48
2006515718576625736	-42
2006515718576631922	-36
2006515718580832373	-30
2006515718580838505	-24
2006515718580844658	-18
2006515718580850796	-12
2006515718580856924	-6
2006515718576672893	4
2006515718576679015	10
2006515718576685162	16
2006515718576691290	22
2006515718580891725	28
2006515718580897910	34
2006515718580904033	40
2006515718580910169	46
2006515718580916306	52
2006515718580922487	58
2006515718580928617	64
2006515718580934761	70
2006515718580940915	76
2006515718580947027	82
2006515718585147464	88
2006515718585153606	94
\.
COPY public.by_order_id_5 (order_id, user_id) FROM stdin;
2006515718572377197	-95
2006515718576577602	-89
2006515718576583761	-83
2006515718576589930	-77
2006515718576596068	-71
2006515718576602176	-65
2006515718576608381	-59
2006515718576614513	-53
2006515718576620629	-47
2006515718576626757	-41
2006515718580827202	-35
2006515718580833388	-29
2006515718580839549	-23
2006515718580845663	-17
2006515718580851791	-11
2006515718580857979	-5
2006515718576673870	5
2006515718576680038	11
2006515718576686198	17
2006515718576692330	23
2006515718580892738	29
2006515718580898895	35
2006515718580905033	41
2006515718580911175	47
2006515718580917351	53
2006515718580923466	59
2006515718580929615	65
2006515718580935788	71
2006515718580941906	77
2006515718585142339	83
2006515718585148496	89
2006515718585154652	95
\.
COPY public.by_user_id_0 (order_id, user_id) FROM stdin;
2006515718660456525	-96
2006515718668853331	-88
2006515718668861511	-80
2006515718668869739	-72
2006515718668877927	-64
2006515718668886130	-56
2006515718668894301	-48
2006515718668902518	-40
2006515718668910703	-32
2006515718673113176	-24
2006515718673121396	-16
2006515718673129536	-8
2006515718668943471	0
2006515718668951624	8
2006515718668959824	16
2006515718668968008	24
2006515718673170545	32
2006515718673178721	40
2006515718673186904	48
2006515718673195132	56
2006515718673203284	64
2006515718673211469	72
2006515718673219662	80
2006515718673227840	88
2006515718677430369	96
\.
COPY public.by_user_id_1 (order_id, user_id) FROM stdin;
2006515718660457552	-95
2006515718668854378	-87
2006515718668862586	-79
2006515718668870751	-71
2006515718668878924	-63
2006515718668887154	-55
2006515718668895298	-47
2006515718668903492	-39
2006515718668911727	-31
2006515718673114221	-23
2006515718673122400	-15
2006515718673130567	-7
2006515718668944471	1
2006515718668952703	9
2006515718668960839	17
2006515718668969065	25
2006515718673171528	33
2006515718673179734	41
2006515718673187917	49
2006515718673196149	57
2006515718673204297	65
2006515718673212532	73
2006515718673220695	81
2006515718673228914	89
2006515718677431406	97
\.
COPY public.by_user_id_2 (order_id, user_id) FROM stdin;
2006515718664652889	-94
2006515718668855405	-86
2006515718668863574	-78
2006515718668871784	-70
2006515718668879974	-62
2006515718668888130	-54
2006515718668896320	-46
2006515718668904542	-38
2006515718668912748	-30
2006515718673115228	-22
2006515718673123453	-14
2006515718673131607	-6
2006515718668945521	2
2006515718668953691	10
2006515718668961915	18
2006515718668970083	26
2006515718673172557	34
2006515718673180791	42
2006515718673188936	50
2006515718673197153	58
2006515718673205342	66
2006515718673213549	74
2006515718673221758	82
2006515718673229932	90
2006515718677432385	98
\.
COPY public.by_user_id_3 (order_id, user_id) FROM stdin;
2006515718664653919	-93
2006515718668856400	-85
2006515718668864621	-77
2006515718668872817	-69
2006515718668880990	-61
2006515718668889204	-53
2006515718668897380	-45
2006515718668905560	-37
2006515718673108064	-29
2006515718673116285	-21
2006515718673124470	-13
2006515718673132655	-5
2006515718668946558	3
2006515718668954746	11
2006515718668962895	19
2006515718668971113	27
2006515718673173585	35
2006515718673181777	43
2006515718673190004	51
2006515718673198204	59
2006515718673206340	67
2006515718673214541	75
2006515718673222725	83
2006515718677425246	91
2006515718677433440	99
\.
COPY public.by_user_id_4 (order_id, user_id) FROM stdin;
2006515718664654955	-92
2006515718668857412	-84
2006515718668865648	-76
2006515718668873837	-68
2006515718668881989	-60
2006515718668890224	-52
2006515718668898413	-44
2006515718668906615	-36
2006515718673109060	-28
2006515718673117276	-20
2006515718673125500	-12
2006515718673133691	-4
2006515718668947532	4
2006515718668955775	12
2006515718668963935	20
2006515718668972106	28
2006515718673174605	36
2006515718673182804	44
2006515718673190979	52
2006515718673199219	60
2006515718673207389	68
2006515718673215599	76
2006515718673223753	84
2006515718677426279	92
\.
COPY public.by_user_id_5 (order_id, user_id) FROM stdin;
2006515718656259139	-99
2006515718664655999	-91
2006515718668858432	-83
2006515718668866640	-75
2006515718668874876	-67
2006515718668883018	-59
2006515718668891258	-51
2006515718668899439	-43
2006515718668907590	-35
2006515718673110128	-27
2006515718673118273	-19
2006515718673126465	-11
2006515718673134660	-3
2006515718668948589	5
2006515718668956742	13
2006515718668964982	21
2006515718673167430	29
2006515718673175644	37
2006515718673183814	45
2006515718673192025	53
2006515718673200211	61
2006515718673208393	69
2006515718673216582	77
2006515718673224816	85
2006515718677427283	93
\.
COPY public.by_user_id_6 (order_id, user_id) FROM stdin;
2006515718660454498	-98
2006515718664656986	-90
2006515718668859471	-82
2006515718668867702	-74
2006515718668875868	-66
2006515718668884074	-58
2006515718668892256	-50
2006515718668900442	-42
2006515718668908647	-34
2006515718673111134	-26
2006515718673119346	-18
2006515718673127540	-10
2006515718673135686	-2
2006515718668949618	6
2006515718668957777	14
2006515718668965996	22
2006515718673168449	30
2006515718673176687	38
2006515718673184895	46
2006515718673193084	54
2006515718673201254	62
2006515718673209412	70
2006515718673217620	78
2006515718673225798	86
2006515718677428299	94
\.
COPY public.by_user_id_7 (order_id, user_id) FROM stdin;
2006515718660455534	-97
2006515718664658032	-89
2006515718668860513	-81
2006515718668868697	-73
2006515718668876892	-65
2006515718668885117	-57
2006515718668893309	-49
2006515718668901457	-41
2006515718668909676	-33
2006515718673112147	-25
2006515718673120354	-17
2006515718673128558	-9
2006515718673136730	-1
2006515718668950609	7
2006515718668958788	15
2006515718668967008	23
2006515718673169531	31
2006515718673177723	39
2006515718673185893	47
2006515718673194075	55
2006515718673202295	63
2006515718673210453	71
2006515718673218639	79
2006515718673226842	87
2006515718677429370	95
\.
COPY public.decoded (id, results) FROM stdin;
0	("2010-11-04 01:42:54.657+00","2014-09-01 00:00:00+00","2010-11-04 01:42:54.657+00",0,0,0000000000000,0,0,0,f,3873,3873,8,0,b)
1	("2010-11-04 01:42:54.657+00","2014-09-01 00:00:00+00","2010-11-04 01:42:54.657+00",0,0,0000000000001,0,1,0,f,4023,4023,10,6,a)
2	("2010-11-04 01:42:54.657+00","2014-09-01 00:00:00+00","2010-11-04 01:42:54.657+00",0,0,0000000000002,0,2,0,f,3597,3597,8,6,b)
4096	("2010-11-04 01:42:54.657+00","2014-09-01 00:00:00+00","2010-11-04 01:42:54.657+00",1,0,0000000000400,4,0,0,f,3417,3417,8,6,b)
2147483647	("2010-11-04 01:42:55.168+00","2014-09-01 00:00:01.27+00","2010-11-04 01:42:55.168+00",1023,2143289344,0000001ZZZZZZ,4095,3,15,f,1744,1744,7,9,c)
8796093022208	("2010-11-04 02:17:51.809+00","2014-09-01 01:27:22.88+00","2010-11-04 02:17:51.809+00",0,8796093022208,0000800000000,0,0,0,f,1044,1044,7,1,a)
2006515719029661614	("2026-01-01 00:00:01.333+00","2052-07-25 07:42:46.69+00","2026-01-01 00:00:01.333+00",1,2006515719029653504,1QP4KD9EG07XE,7,0,0,t,3853,3853,8,0,b)
2006515719029660749	("2026-01-01 00:00:01.333+00","2052-07-25 07:42:46.69+00","2026-01-01 00:00:01.333+00",1,2006515719029653504,1QP4KD9EG072D,7,5,0,t,2727,2727,10,9,a)
9223372036854775807	("2080-07-10 17:30:30.208+00","2188-11-16 03:28:58.87+00","2080-07-10 17:30:30.208+00",1023,9223372036850581504,7ZZZZZZZZZZZZ,4095,3,15,f,2782,2782,9,8,b)
\.
COPY public.notes (id) FROM stdin;
2006515718446651756
\.
COPY public.old (id, uuid) FROM stdin;
\.
COPY shop.adopted (id, n) FROM stdin;
2	2
3	3
4	4
5	5
6	6
7	7
8	8
9	9
10	10
11	11
12	12
\.
COPY shop.copying (id, n) FROM stdin;
2	2
3	3
4	4
5	5
6	6
7	7
8	8
9	9
10	10
11	11
12	12
\.
COPY shop.copying_wide (id, n) FROM stdin;
1	1
2	2
3	3
4	4
\.
COPY shop.lines (id) FROM stdin;
5
\.
COPY shop.ready (id, n) FROM stdin;
2	2
3	3
4	4
5	5
6	6
7	7
8	8
9	9
10	10
11	11
12	12
\.
COPY shop.ready_wide (id, n) FROM stdin;
2	2
3	3
4	4
5	5
6	6
7	7
8	8
9	9
10	10
11	11
12	12
\.
COPY shop.resharded_0 (id, n) FROM stdin;
2	2
4	4
6	6
8	8
10	10
12	12
\.
COPY shop.resharded_1 (id, n) FROM stdin;
3	3
5	5
7	7
9	9
11	11
\.
COPY shop.snowflake_move_16975 (version, kind, source, target, key, shape, phase, is_switched, copied_to, last_key, rows_copied, rows_total, started_at, eta, unvalidated, runner) FROM stdin;
1	move	shop.copying	shop.copying_wide	{id}	{"shop.copying: owner shop","shop.copying: column id integer","shop.copying: column n integer","shop.copying: NOT NULL copying_id_not_null id","shop.copying: copying_pkey PRIMARY KEY (id)","shop.copying: ENABLE ALWAYS TRIGGER snowflake_move","shop.copying: ENABLE ALWAYS TRIGGER snowflake_move_truncate","shop.copying_wide: owner shop","shop.copying_wide: column id bigint","shop.copying_wide: column n integer","shop.copying_wide: NOT NULL copying_id_not_null id","shop.copying_wide: snowflake_move_16975_4d22537acbb7 PRIMARY KEY (id)"}	copying	f	{4}	{12}	4	4	2026-01-01 00:00:00.573934+00	2026-01-01 00:00:00.657753+00	{}	5247418b-8c99-48a2-9cb0-cdea2a72ed0c
\.
COPY shop.snowflake_move_16975_log (key_1, writer) FROM stdin;
1	843
\.
COPY shop.snowflake_move_16984 (version, kind, source, target, key, shape, phase, is_switched, copied_to, last_key, rows_copied, rows_total, started_at, eta, unvalidated, runner) FROM stdin;
1	move	shop.ready	shop.ready_wide	{id}	{"shop.ready: owner shop","shop.ready: column id integer","shop.ready: column n integer","shop.ready: NOT NULL ready_id_not_null id","shop.ready: ready_pkey PRIMARY KEY (id)","shop.ready: ENABLE ALWAYS TRIGGER snowflake_move","shop.ready: ENABLE ALWAYS TRIGGER snowflake_move_truncate","shop.ready_wide: owner shop","shop.ready_wide: column id bigint","shop.ready_wide: column n integer","shop.ready_wide: NOT NULL ready_id_not_null id","shop.ready_wide: snowflake_move_16984_3330bd5072f3 PRIMARY KEY (id)"}	ready	f	{12}	{12}	12	12	2026-01-01 00:00:00.223501+00	\N	{}	fbd33f33-b108-430f-9ae6-36a27a0f4b76
\.
COPY shop.snowflake_move_16984_log (key_1, writer) FROM stdin;
\.
COPY shop.snowflake_move_16993 (version, kind, source, target, key, shape, phase, is_switched, copied_to, last_key, rows_copied, rows_total, started_at, eta, unvalidated, runner) FROM stdin;
1	move	shop.switched	shop.switched_wide	{id}	{"shop.switched: owner shop","shop.switched: column id bigint","shop.switched: column n integer","shop.switched: NOT NULL switched_id_not_null id","shop.switched: switched_pkey PRIMARY KEY (id)","shop.switched: ENABLE ALWAYS TRIGGER snowflake_move","shop.switched: ENABLE ALWAYS TRIGGER snowflake_move_truncate","shop.switched_wide: owner shop","shop.switched_wide: column id integer","shop.switched_wide: column n integer","shop.switched_wide: NOT NULL switched_id_not_null id","shop.switched_wide: snowflake_move_16993_dde93d62de4e PRIMARY KEY (id)"}	switched	t	{12}	{12}	12	12	2026-01-01 00:00:00.40109+00	\N	{}	4752f660-43be-47b8-b5d3-14c16c27ebb9
\.
COPY shop.snowflake_move_16993_log (key_1, writer) FROM stdin;
\.
COPY shop.snowflake_move_17003 (version, kind, source, target, key, shape, phase, is_switched, copied_to, last_key, rows_copied, rows_total, started_at, eta, unvalidated, runner) FROM stdin;
1	adopt	shop.adopted	shop.snowflake_move_17003_new	{id}	{"shop.adopted: owner shop","shop.adopted: column id integer","shop.adopted: column n integer","shop.adopted: NOT NULL adopted_id_not_null id","shop.adopted: adopted_pkey PRIMARY KEY (id)","shop.adopted: ENABLE ALWAYS TRIGGER snowflake_move","shop.adopted: ENABLE ALWAYS TRIGGER snowflake_move_truncate","shop.snowflake_move_17003_new: owner shop","shop.snowflake_move_17003_new: column id bigint","shop.snowflake_move_17003_new: column n integer","shop.snowflake_move_17003_new: NOT NULL adopted_id_not_null id","shop.snowflake_move_17003_new: snowflake_move_17003_a75d2e9ea30a PRIMARY KEY (id)"}	copying	f	{4}	{12}	4	4	2026-01-01 00:00:00.721662+00	2026-01-01 00:00:00.801875+00	{}	4b6d3144-65c9-4db8-9c39-a21d3d518739
\.
COPY shop.snowflake_move_17003_log (key_1, writer) FROM stdin;
1	848
\.
COPY shop.snowflake_move_17003_new (id, n) FROM stdin;
1	1
2	2
3	3
4	4
\.
COPY shop.snowflake_move_17016 (version, kind, source, target, key, shape, phase, is_switched, copied_to, last_key, rows_copied, rows_total, started_at, eta, unvalidated, runner) FROM stdin;
1	split	shop.split_0	shop.snowflake_move_17016_new	{id}	{"shop.split_0: owner shop, FOR VALUES WITH (modulus 1, remainder 0)","shop.split_0: column id bigint","shop.split_0: column n integer","shop.split_0: NOT NULL split_id_not_null id","shop.split_0: split_0_pkey PRIMARY KEY (id)","shop.split_0: ENABLE ALWAYS TRIGGER snowflake_move","shop.split_0: ENABLE ALWAYS TRIGGER snowflake_move_truncate","shop.snowflake_move_17016_new: owner shop","shop.snowflake_move_17016_new: column id bigint","shop.snowflake_move_17016_new: column n integer","shop.snowflake_move_17016_new_0: owner shop, FOR VALUES WITH (modulus 2, remainder 0)","shop.snowflake_move_17016_new_0: NOT NULL split_id_not_null id","shop.snowflake_move_17016_new_0: snowflake_move CHECK (satisfies_hash_partition(('shop.split'::regclass)::oid, 2, 0, id))","shop.snowflake_move_17016_new_0: snowflake_move_17016_new_0_pkey PRIMARY KEY (id)","shop.snowflake_move_17016_new_1: owner shop, FOR VALUES WITH (modulus 2, remainder 1)","shop.snowflake_move_17016_new_1: NOT NULL split_id_not_null id","shop.snowflake_move_17016_new_1: snowflake_move CHECK (satisfies_hash_partition(('shop.split'::regclass)::oid, 2, 1, id))","shop.snowflake_move_17016_new_1: snowflake_move_17016_new_1_pkey PRIMARY KEY (id)"}	copying	f	{4}	{12}	4	4	2026-01-01 00:00:00.856527+00	2026-01-01 00:00:00.966469+00	{}	8fe0a484-85fb-4fe9-b442-060d53856e21
\.
COPY shop.snowflake_move_17016_log (key_1, writer) FROM stdin;
1	849
\.
COPY shop.snowflake_move_17016_new_0 (id, n) FROM stdin;
2	2
4	4
\.
COPY shop.snowflake_move_17016_new_1 (id, n) FROM stdin;
1	1
3	3
\.
COPY shop.snowflake_move_17022 (version, kind, source, target, key, shape, phase, is_switched, copied_to, last_key, rows_copied, rows_total, started_at, eta, unvalidated, runner) FROM stdin;
1	reshard	shop.resharded	shop.snowflake_move_17022_new	{id}	{"shop.resharded: owner shop","shop.resharded: column id bigint","shop.resharded: column n integer","shop.resharded: NOT NULL resharded_id_not_null id","shop.resharded: resharded_pkey PRIMARY KEY (id)","shop.resharded: ENABLE ALWAYS TRIGGER snowflake_move","shop.resharded_0: owner shop, FOR VALUES WITH (modulus 2, remainder 0)","shop.resharded_0: ENABLE ALWAYS TRIGGER snowflake_move","shop.resharded_0: ENABLE ALWAYS TRIGGER snowflake_move_truncate","shop.resharded_1: owner shop, FOR VALUES WITH (modulus 2, remainder 1)","shop.resharded_1: ENABLE ALWAYS TRIGGER snowflake_move","shop.resharded_1: ENABLE ALWAYS TRIGGER snowflake_move_truncate","shop.snowflake_move_17022_new: owner shop","shop.snowflake_move_17022_new: column id bigint","shop.snowflake_move_17022_new: column n integer","shop.snowflake_move_17022_new: NOT NULL resharded_id_not_null id","shop.snowflake_move_17022_new: snowflake_move_17022_824abc817d82 PRIMARY KEY (id)","shop.snowflake_move_17022_new_0: owner shop, FOR VALUES WITH (modulus 3, remainder 0)","shop.snowflake_move_17022_new_1: owner shop, FOR VALUES WITH (modulus 3, remainder 1)","shop.snowflake_move_17022_new_2: owner shop, FOR VALUES WITH (modulus 3, remainder 2)"}	copying	f	{4}	{12}	4	4	2026-01-01 00:00:01.024273+00	2026-01-01 00:00:01.153914+00	{}	71b9db12-367c-4963-b574-4580c5ec0b35
\.
COPY shop.snowflake_move_17022_log (key_1, writer) FROM stdin;
1	850
\.
COPY shop.snowflake_move_17022_new_0 (id, n) FROM stdin;
3	3
\.
COPY shop.snowflake_move_17022_new_1 (id, n) FROM stdin;
4	4
1	1
\.
COPY shop.snowflake_move_17022_new_2 (id, n) FROM stdin;
2	2
\.
COPY shop.split_0 (id, n) FROM stdin;
2	2
3	3
4	4
5	5
6	6
7	7
8	8
9	9
10	10
11	11
12	12
\.
COPY shop.switched (id, n) FROM stdin;
2	2
3	3
4	4
5	5
6	6
7	7
8	8
9	9
10	10
11	11
12	12
\.
COPY shop.switched_wide (id, n) FROM stdin;
2	2
3	3
4	4
5	5
6	6
7	7
8	8
9	9
10	10
11	11
12	12
\.
COPY snowflake_internal.claims (scope, id, expires_at) FROM stdin;
s	1	2026-01-02 00:00:01.198036+00
\.
COPY snowflake_internal.counters (name, relname, segment) FROM stdin;
\.
SELECT pg_catalog.setval('public.old_id_seq', 1, false);
SELECT pg_catalog.setval('shop.adopted_id_seq', 1, false);
SELECT pg_catalog.setval('snowflake_counter."#ca75507b730586fdd16de56aef0e758b4c5ef3624337cb60a7a52d9a5c5251"', 40, true);
SELECT pg_catalog.setval('snowflake_counter."o''dd ""名"""', 500, true);
SELECT pg_catalog.setval('snowflake_internal.dumped_gene_mark', 2006515722762584063, true);
SELECT pg_catalog.setval('snowflake_internal.dumped_mark', 2006515722645143551, true);
ALTER TABLE ONLY public.by_order_id
    ADD CONSTRAINT by_order_id_order_id_key UNIQUE (order_id);
ALTER TABLE ONLY public.by_order_id_0
    ADD CONSTRAINT by_order_id_0_order_id_key UNIQUE (order_id);
ALTER TABLE ONLY public.by_order_id_1
    ADD CONSTRAINT by_order_id_1_order_id_key UNIQUE (order_id);
ALTER TABLE ONLY public.by_order_id_2
    ADD CONSTRAINT by_order_id_2_order_id_key UNIQUE (order_id);
ALTER TABLE ONLY public.by_order_id_3
    ADD CONSTRAINT by_order_id_3_order_id_key UNIQUE (order_id);
ALTER TABLE ONLY public.by_order_id_4
    ADD CONSTRAINT by_order_id_4_order_id_key UNIQUE (order_id);
ALTER TABLE ONLY public.by_order_id_5
    ADD CONSTRAINT by_order_id_5_order_id_key UNIQUE (order_id);
ALTER TABLE ONLY public.by_user_id
    ADD CONSTRAINT by_user_id_user_id_key UNIQUE (user_id);
ALTER TABLE ONLY public.by_user_id_0
    ADD CONSTRAINT by_user_id_0_user_id_key UNIQUE (user_id);
ALTER TABLE ONLY public.by_user_id_1
    ADD CONSTRAINT by_user_id_1_user_id_key UNIQUE (user_id);
ALTER TABLE ONLY public.by_user_id_2
    ADD CONSTRAINT by_user_id_2_user_id_key UNIQUE (user_id);
ALTER TABLE ONLY public.by_user_id_3
    ADD CONSTRAINT by_user_id_3_user_id_key UNIQUE (user_id);
ALTER TABLE ONLY public.by_user_id_4
    ADD CONSTRAINT by_user_id_4_user_id_key UNIQUE (user_id);
ALTER TABLE ONLY public.by_user_id_5
    ADD CONSTRAINT by_user_id_5_user_id_key UNIQUE (user_id);
ALTER TABLE ONLY public.by_user_id_6
    ADD CONSTRAINT by_user_id_6_user_id_key UNIQUE (user_id);
ALTER TABLE ONLY public.by_user_id_7
    ADD CONSTRAINT by_user_id_7_user_id_key UNIQUE (user_id);
ALTER TABLE ONLY public.notes
    ADD CONSTRAINT notes_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.old
    ADD CONSTRAINT old_pkey PRIMARY KEY (id);
ALTER TABLE ONLY shop.adopted
    ADD CONSTRAINT adopted_pkey PRIMARY KEY (id);
ALTER TABLE ONLY shop.copying
    ADD CONSTRAINT copying_pkey PRIMARY KEY (id);
ALTER TABLE ONLY shop.lines
    ADD CONSTRAINT lines_pkey PRIMARY KEY (id);
ALTER TABLE ONLY shop.ready
    ADD CONSTRAINT ready_pkey PRIMARY KEY (id);
ALTER TABLE ONLY shop.resharded
    ADD CONSTRAINT resharded_pkey PRIMARY KEY (id);
ALTER TABLE ONLY shop.resharded_0
    ADD CONSTRAINT resharded_0_pkey PRIMARY KEY (id);
ALTER TABLE ONLY shop.resharded_1
    ADD CONSTRAINT resharded_1_pkey PRIMARY KEY (id);
ALTER TABLE ONLY shop.copying_wide
    ADD CONSTRAINT snowflake_move_16975_4d22537acbb7 PRIMARY KEY (id);
ALTER TABLE ONLY shop.ready_wide
    ADD CONSTRAINT snowflake_move_16984_3330bd5072f3 PRIMARY KEY (id);
ALTER TABLE ONLY shop.switched_wide
    ADD CONSTRAINT snowflake_move_16993_dde93d62de4e PRIMARY KEY (id);
ALTER TABLE ONLY shop.snowflake_move_17003_new
    ADD CONSTRAINT snowflake_move_17003_a75d2e9ea30a PRIMARY KEY (id);
ALTER TABLE ONLY shop.snowflake_move_17016_new_0
    ADD CONSTRAINT snowflake_move_17016_new_0_pkey PRIMARY KEY (id);
ALTER TABLE ONLY shop.snowflake_move_17016_new_1
    ADD CONSTRAINT snowflake_move_17016_new_1_pkey PRIMARY KEY (id);
ALTER TABLE ONLY shop.snowflake_move_17022_new
    ADD CONSTRAINT snowflake_move_17022_824abc817d82 PRIMARY KEY (id);
ALTER TABLE ONLY shop.snowflake_move_17022_new_0
    ADD CONSTRAINT snowflake_move_17022_new_0_pkey PRIMARY KEY (id);
ALTER TABLE ONLY shop.snowflake_move_17022_new_1
    ADD CONSTRAINT snowflake_move_17022_new_1_pkey PRIMARY KEY (id);
ALTER TABLE ONLY shop.snowflake_move_17022_new_2
    ADD CONSTRAINT snowflake_move_17022_new_2_pkey PRIMARY KEY (id);
ALTER TABLE ONLY shop.split
    ADD CONSTRAINT split_pkey PRIMARY KEY (id);
ALTER TABLE ONLY shop.split_0
    ADD CONSTRAINT split_0_pkey PRIMARY KEY (id);
ALTER TABLE ONLY shop.switched
    ADD CONSTRAINT switched_pkey PRIMARY KEY (id);
CREATE INDEX decoded_created_at_idx ON public.decoded USING btree (((public.snowflake_parse(id, 'twitter'::text)).created_at));
CREATE INDEX decoded_gene_hash_idx ON public.decoded USING btree (public.gene_hash(id));
CREATE INDEX decoded_gene_hash_idx1 ON public.decoded USING btree (public.gene_hash((id)::text));
CREATE INDEX decoded_gene_key_shard_idx ON public.decoded USING btree (public.gene_key_shard(id, 6));
CREATE INDEX decoded_gene_matches_idx ON public.decoded USING btree (public.gene_matches(id, (7)::bigint));
CREATE INDEX decoded_gene_shard_idx ON public.decoded USING btree (public.gene_shard(id));
CREATE INDEX decoded_gene_spread_idx ON public.decoded USING btree (public.gene_spread((7)::bigint, id, 4));
CREATE INDEX decoded_jump_shard_idx ON public.decoded USING btree (public.jump_shard(id, 10));
CREATE INDEX decoded_ketama_node_idx ON public.decoded USING btree (public.ketama_node((id)::text, '{a,b,c}'::text[]));
CREATE INDEX decoded_snowflake_encode_idx ON public.decoded USING btree (public.snowflake_encode(id));
CREATE INDEX decoded_snowflake_floor_idx ON public.decoded USING btree (public.snowflake_floor(public.snowflake_time(id, 'twitter'::text), 'twitter'::text));
CREATE INDEX decoded_snowflake_time_idx ON public.decoded USING btree (public.snowflake_time(id, 'twitter'::text));
CREATE INDEX decoded_snowflake_time_idx1 ON public.decoded USING btree (public.snowflake_time(id, 'sonyflake'::text));
CREATE INDEX decoded_table_index_idx ON public.decoded USING btree (((public.gene_route(id, 8, 16)).table_index));
CREATE INDEX decoded_worker_id_idx ON public.decoded USING btree (((public.snowflake_parse(id, 'twitter'::text)).worker_id));
CREATE INDEX notes_snowflake_time_idx ON public.notes USING btree (public.snowflake_time(id, 'twitter'::text));
CREATE INDEX snowflake_move_16975_log_writer_idx ON shop.snowflake_move_16975_log USING btree (writer);
CREATE INDEX snowflake_move_16984_log_writer_idx ON shop.snowflake_move_16984_log USING btree (writer);
CREATE INDEX snowflake_move_16993_log_writer_idx ON shop.snowflake_move_16993_log USING btree (writer);
CREATE INDEX snowflake_move_17003_log_writer_idx ON shop.snowflake_move_17003_log USING btree (writer);
CREATE INDEX snowflake_move_17016_log_writer_idx ON shop.snowflake_move_17016_log USING btree (writer);
CREATE INDEX snowflake_move_17022_log_writer_idx ON shop.snowflake_move_17022_log USING btree (writer);
ALTER INDEX public.by_order_id_order_id_key ATTACH PARTITION public.by_order_id_0_order_id_key;
ALTER INDEX public.by_order_id_order_id_key ATTACH PARTITION public.by_order_id_1_order_id_key;
ALTER INDEX public.by_order_id_order_id_key ATTACH PARTITION public.by_order_id_2_order_id_key;
ALTER INDEX public.by_order_id_order_id_key ATTACH PARTITION public.by_order_id_3_order_id_key;
ALTER INDEX public.by_order_id_order_id_key ATTACH PARTITION public.by_order_id_4_order_id_key;
ALTER INDEX public.by_order_id_order_id_key ATTACH PARTITION public.by_order_id_5_order_id_key;
ALTER INDEX public.by_user_id_user_id_key ATTACH PARTITION public.by_user_id_0_user_id_key;
ALTER INDEX public.by_user_id_user_id_key ATTACH PARTITION public.by_user_id_1_user_id_key;
ALTER INDEX public.by_user_id_user_id_key ATTACH PARTITION public.by_user_id_2_user_id_key;
ALTER INDEX public.by_user_id_user_id_key ATTACH PARTITION public.by_user_id_3_user_id_key;
ALTER INDEX public.by_user_id_user_id_key ATTACH PARTITION public.by_user_id_4_user_id_key;
ALTER INDEX public.by_user_id_user_id_key ATTACH PARTITION public.by_user_id_5_user_id_key;
ALTER INDEX public.by_user_id_user_id_key ATTACH PARTITION public.by_user_id_6_user_id_key;
ALTER INDEX public.by_user_id_user_id_key ATTACH PARTITION public.by_user_id_7_user_id_key;
ALTER INDEX shop.resharded_pkey ATTACH PARTITION shop.resharded_0_pkey;
ALTER INDEX shop.resharded_pkey ATTACH PARTITION shop.resharded_1_pkey;
ALTER INDEX shop.snowflake_move_17022_824abc817d82 ATTACH PARTITION shop.snowflake_move_17022_new_0_pkey;
ALTER INDEX shop.snowflake_move_17022_824abc817d82 ATTACH PARTITION shop.snowflake_move_17022_new_1_pkey;
ALTER INDEX shop.snowflake_move_17022_824abc817d82 ATTACH PARTITION shop.snowflake_move_17022_new_2_pkey;
ALTER INDEX shop.split_pkey ATTACH PARTITION shop.split_0_pkey;
CREATE TRIGGER assign BEFORE INSERT ON public.by_user_id FOR EACH ROW EXECUTE FUNCTION public.gene_assign('order_id', 'user_id');
CREATE TRIGGER snowflake_move AFTER INSERT OR DELETE OR UPDATE ON shop.adopted FOR EACH ROW EXECUTE FUNCTION shop.snowflake_move_17003();
ALTER TABLE shop.adopted ENABLE ALWAYS TRIGGER snowflake_move;
CREATE TRIGGER snowflake_move AFTER INSERT OR DELETE OR UPDATE ON shop.copying FOR EACH ROW EXECUTE FUNCTION shop.snowflake_move_16975();
ALTER TABLE shop.copying ENABLE ALWAYS TRIGGER snowflake_move;
CREATE TRIGGER snowflake_move AFTER INSERT OR DELETE OR UPDATE ON shop.ready FOR EACH ROW EXECUTE FUNCTION shop.snowflake_move_16984();
ALTER TABLE shop.ready ENABLE ALWAYS TRIGGER snowflake_move;
CREATE TRIGGER snowflake_move AFTER INSERT OR DELETE OR UPDATE ON shop.resharded FOR EACH ROW EXECUTE FUNCTION shop.snowflake_move_17022();
ALTER TABLE shop.resharded ENABLE ALWAYS TRIGGER snowflake_move;
CREATE TRIGGER snowflake_move AFTER INSERT OR DELETE OR UPDATE ON shop.split_0 FOR EACH ROW EXECUTE FUNCTION shop.snowflake_move_17016();
ALTER TABLE shop.split_0 ENABLE ALWAYS TRIGGER snowflake_move;
CREATE TRIGGER snowflake_move AFTER INSERT OR DELETE OR UPDATE ON shop.switched FOR EACH ROW EXECUTE FUNCTION shop.snowflake_move_16993();
ALTER TABLE shop.switched ENABLE ALWAYS TRIGGER snowflake_move;
CREATE TRIGGER snowflake_move_truncate BEFORE TRUNCATE ON shop.adopted FOR EACH STATEMENT EXECUTE FUNCTION shop.snowflake_move_17003();
ALTER TABLE shop.adopted ENABLE ALWAYS TRIGGER snowflake_move_truncate;
CREATE TRIGGER snowflake_move_truncate BEFORE TRUNCATE ON shop.copying FOR EACH STATEMENT EXECUTE FUNCTION shop.snowflake_move_16975();
ALTER TABLE shop.copying ENABLE ALWAYS TRIGGER snowflake_move_truncate;
CREATE TRIGGER snowflake_move_truncate BEFORE TRUNCATE ON shop.ready FOR EACH STATEMENT EXECUTE FUNCTION shop.snowflake_move_16984();
ALTER TABLE shop.ready ENABLE ALWAYS TRIGGER snowflake_move_truncate;
CREATE TRIGGER snowflake_move_truncate BEFORE TRUNCATE ON shop.resharded_0 FOR EACH STATEMENT EXECUTE FUNCTION shop.snowflake_move_17022();
ALTER TABLE shop.resharded_0 ENABLE ALWAYS TRIGGER snowflake_move_truncate;
CREATE TRIGGER snowflake_move_truncate BEFORE TRUNCATE ON shop.resharded_1 FOR EACH STATEMENT EXECUTE FUNCTION shop.snowflake_move_17022();
ALTER TABLE shop.resharded_1 ENABLE ALWAYS TRIGGER snowflake_move_truncate;
CREATE TRIGGER snowflake_move_truncate BEFORE TRUNCATE ON shop.split_0 FOR EACH STATEMENT EXECUTE FUNCTION shop.snowflake_move_17016();
ALTER TABLE shop.split_0 ENABLE ALWAYS TRIGGER snowflake_move_truncate;
CREATE TRIGGER snowflake_move_truncate BEFORE TRUNCATE ON shop.switched FOR EACH STATEMENT EXECUTE FUNCTION shop.snowflake_move_16993();
ALTER TABLE shop.switched ENABLE ALWAYS TRIGGER snowflake_move_truncate;
ALTER TABLE ONLY shop.lines
    ADD CONSTRAINT lines_id_fkey FOREIGN KEY (id) REFERENCES shop.switched(id);
REVOKE ALL ON FUNCTION public.snowflake_claim(scope text, id bigint, ttl interval) FROM PUBLIC;
REVOKE ALL ON FUNCTION shop.snowflake_move_16975() FROM PUBLIC;
REVOKE ALL ON FUNCTION shop.snowflake_move_16984() FROM PUBLIC;
REVOKE ALL ON FUNCTION shop.snowflake_move_16993() FROM PUBLIC;
REVOKE ALL ON FUNCTION shop.snowflake_move_17003() FROM PUBLIC;
REVOKE ALL ON FUNCTION shop.snowflake_move_17016() FROM PUBLIC;
REVOKE ALL ON FUNCTION shop.snowflake_move_17022() FROM PUBLIC;
GRANT SELECT ON SEQUENCE snowflake_counter."#ca75507b730586fdd16de56aef0e758b4c5ef3624337cb60a7a52d9a5c5251" TO pg_database_owner;
GRANT SELECT ON SEQUENCE snowflake_counter."o'dd ""名""" TO pg_database_owner;
ALTER DEFAULT PRIVILEGES FOR ROLE postgres GRANT ALL ON SEQUENCES TO pg_monitor;
