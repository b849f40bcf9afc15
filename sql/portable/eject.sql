-- Replacing the extension by the portable edition, in place.

-- A default is filled before any trigger runs, and in every session_replication_role. Hence the name, and ALWAYS.
CREATE FUNCTION snowflake_internal.gene_trigger_plan() RETURNS SETOF text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    WITH defaults AS (SELECT * FROM snowflake_internal.gene_defaults() ORDER BY rel)
    SELECT format('ALTER TABLE ONLY %s ALTER COLUMN %I DROP DEFAULT', rel, col) FROM defaults
    UNION ALL
    SELECT unnest(ARRAY[
        format('CREATE OR REPLACE TRIGGER "0_gene_assign" BEFORE INSERT ON %s FOR EACH ROW EXECUTE FUNCTION %s.gene_assign()',
               rel, snowflake_internal.home()),
        format('ALTER TABLE %s ENABLE ALWAYS TRIGGER "0_gene_assign"', rel)])
    FROM defaults AS own
    WHERE NOT EXISTS (SELECT FROM pg_partition_ancestors(own.rel) JOIN defaults ON rel = relid WHERE relid <> own.rel)
$$;

-- A counter that setval() has lowered goes on above what it gave, and a sequence wouldn't.
CREATE FUNCTION snowflake_internal.counter_plan() RETURNS SETOF text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT unnest(ARRAY[
        format('SELECT pg_catalog.setval(sequence, current) FROM %s.snowflake_counters '
               'WHERE current IS NOT NULL AND current IS DISTINCT FROM pg_catalog.pg_sequence_last_value(sequence)', snowflake_internal.home()),
        'ALTER EXTENSION snowflake_ext DROP SCHEMA snowflake_counter'])
    WHERE EXISTS (SELECT FROM pg_depend WHERE (refclassid, refobjid, deptype)
                                            = ('pg_namespace'::regclass, 'snowflake_counter'::regnamespace, 'n'))
$$;

-- No ID lies above its mark, and a mark that is locked can't be raised. A count of 65536 uses its tick up.
CREATE FUNCTION snowflake_internal.ticket_plan(tickets name, mark name, shift integer) RETURNS text[]
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT ARRAY[
        (snowflake_internal.lock_on(('snowflake_internal.' || mark)::regclass, 'ACCESS EXCLUSIVE')).statement,
        format('SELECT pg_catalog.setval(%L, least(%I >> %s, 8796093022206) << 20 | 65536) FROM %s.snowflake_status WHERE %2$I > 0',
               format('%s.%I', snowflake_internal.home(), tickets), mark, shift, snowflake_internal.home())]
$$;

-- The functions are replaced before the extension goes, since they depend on its planner support until then.
-- They then belong to the schema's owner, and so are called with that role's rights.
CREATE FUNCTION snowflake_internal.eject_plan(worker_id integer, layout text, gene_worker_bits integer) RETURNS text[]
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT ARRAY(SELECT snowflake_internal.gene_trigger_plan())
        || ARRAY(SELECT format('ALTER EXTENSION snowflake_ext DROP FUNCTION %s', snowflake_internal.shared_functions()))
        || format(E'SET LOCAL search_path = %s, pg_temp;\n%sSET LOCAL search_path = pg_catalog, pg_temp',
                  snowflake_internal.home(), snowflake_internal.portable_script())
        || (SELECT format('SELECT snowflake_internal.run_as(%L::pg_catalog.regrole, %L)', nspowner::regrole, format(
                'SELECT %I.snowflake_configure(%s, %L, %s)', nspname, worker_id, layout, gene_worker_bits))
            FROM pg_namespace WHERE oid = snowflake_internal.home())
        || snowflake_internal.ticket_plan('snowflake__plain_tickets', 'mark', (snowflake_internal.portable_layout(layout)).shift)
        || snowflake_internal.ticket_plan('snowflake__gene_tickets', 'gene_mark', 22)
        || ARRAY(SELECT snowflake_internal.counter_plan())
        || ARRAY['DROP EXTENSION snowflake_ext']
$$;

CREATE FUNCTION snowflake_internal.eject_locks() RETURNS snowflake_internal.table_lock[]
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT snowflake_internal.handover_locks(ARRAY(
        SELECT snowflake_internal.table_tree(rel) FROM snowflake_internal.gene_defaults()
        UNION
        SELECT oid FROM snowflake_internal.leaving_objects() JOIN pg_class ON (tableoid, oid) = (catalog, object)
        WHERE relkind IN ('r', 'S', 'v')))
$$;

CREATE FUNCTION snowflake_internal.snowflake_eject(dry_run boolean, path text) RETURNS SETOF text
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    status record;
    layout text;
    statement text;
BEGIN
    IF dry_run IS NULL THEN
        RAISE null_value_not_allowed USING MESSAGE = 'argument of snowflake_eject() must not be null';
    ELSIF NOT (SELECT rolsuper FROM pg_roles WHERE rolname = current_user) THEN
        RAISE insufficient_privilege USING MESSAGE = 'must be superuser to call snowflake_eject()';
    END IF;
    -- A refusal should hold nobody up, but only what we see under the locks is final. SF001 gives
    -- back the locks that looking has taken, so that we upgrade none.
    BEGIN
        SELECT * INTO status FROM snowflake_internal.health;
        layout := (snowflake_internal.portable_layout(status.layout)).plainest;
        PERFORM snowflake_internal.heed(snowflake_internal.eject_obstacles(layout, path));
        RAISE SQLSTATE 'SF001';
    EXCEPTION WHEN SQLSTATE 'SF001' THEN
        NULL;
    END;
    IF NOT dry_run THEN
        PERFORM snowflake_internal.require_fresh_snapshots('snowflake_eject');
        PERFORM snowflake_internal.lock_patiently('eject', 'SELECT snowflake_internal.eject_locks()', '{}', path);
        PERFORM snowflake_internal.heed(snowflake_internal.eject_obstacles(layout, path));
    END IF;

    -- What stops IDs here, such as being a copy of another server, must stop them afterwards too.
    IF status.trouble IS NOT NULL THEN
        status.worker_id := -1;
        RAISE WARNING USING MESSAGE = 'the portable edition will make no IDs until snowflake_configure() is called',
            DETAIL = format('The extension makes none: %s.', status.trouble);
    ELSIF EXISTS (SELECT FROM pg_database WHERE datname NOT IN (current_database(), 'postgres') AND NOT datistemplate) THEN
        RAISE WARNING USING MESSAGE = format('this database keeps worker ID %s, which is also that of the server', status.worker_id),
            DETAIL = 'Its IDs can then equal those of the server''s other databases.',
            HINT = 'If those make IDs too, call snowflake_configure() with a new worker ID in the same transaction.';
    END IF;
    -- The last statement drops our functions, so this one calls none of them meanwhile.
    FOREACH statement IN ARRAY snowflake_internal.eject_plan(status.worker_id, layout, status.gene_worker_bits) LOOP
        IF NOT dry_run THEN
            EXECUTE statement;
        END IF;
        RETURN NEXT statement || ';';
    END LOOP;
END $$;

CREATE FUNCTION snowflake_eject(dry_run boolean DEFAULT true) RETURNS SETOF text
AS 'MODULE_PATHNAME', 'enter_wrapper' LANGUAGE c;
COMMENT ON FUNCTION snowflake_eject(boolean)
IS 'the statements that replace the extension by the portable edition; runs them unless dry_run; superuser only';
