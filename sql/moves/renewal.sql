-- Taking up a move that 0.2.0 began.

-- Brings a move of version 1 up to date. Its objects go into a schema of their own, and lose any
-- trigger that others have put on them. Its target was built without a look at what its
-- expressions call.
CREATE FUNCTION snowflake_internal.renew_move(run snowflake_internal.move_run, m snowflake_internal.move)
RETURNS snowflake_internal.move
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    own CONSTANT oid[] := ARRAY(SELECT oid FROM snowflake_internal.private_relations(m));
    old CONSTANT snowflake_internal.move := m;
    added CONSTANT text[] := ARRAY(SELECT name FROM snowflake_internal.changed_partitions(m) WHERE is_new);
BEGIN
    PERFORM snowflake_internal.lock_for(
        run, snowflake_internal.lineage(m.source) || own || snowflake_internal.guards(m), 'ACCESS EXCLUSIVE');
    PERFORM snowflake_internal.require_same_shape(m);
    PERFORM snowflake_internal.refuse_changes(m, ARRAY(
        SELECT format('The copy of %I calls other operators than it does.', theirs.name)
        FROM snowflake_internal.move_pairs(m), snowflake_internal.structures(model) AS theirs
        JOIN snowflake_internal.structures(rel) AS ours USING (kind)
        WHERE ours.name IN (theirs.name, snowflake_internal.counterpart(m, theirs.name)) AND kind ~ '^CHECK|INDEX'
          AND snowflake_internal.calls_of(theirs.catalog, theirs.id)
              <> snowflake_internal.calls_of(ours.catalog, ours.id)
          AND (m.kind <> 'move' OR kind <> 'CHECK' OR theirs.body ~ 'IS DISTINCT FROM|CASE|NULLIF')
        UNION ALL
        SELECT 'Gone is partition ' || name FROM snowflake_internal.changed_partitions(m) WHERE NOT is_new));

    PERFORM snowflake_internal.stop_following(m);
    PERFORM snowflake_internal.as_owner(m, format('DROP TRIGGER %I ON %s', tgname, tgrelid::regclass))
    FROM pg_trigger WHERE tgrelid = ANY (own) AND NOT tgisinternal AND tgparentid = 0;
    PERFORM snowflake_internal.as_owner(m, format(
        'DROP FUNCTION %s(); ALTER TABLE %s ADD given jsonb', snowflake_internal.move_object(m, ''), m.state));
    m.schema := snowflake_internal.create_move_schema(m.source, substring(m.name, '[0-9]+')::bigint);
    PERFORM snowflake_internal.relocate(m, 'TABLE', oid, m.schema, NULL) FROM snowflake_internal.private_relations(old)
    WHERE m.kind <> 'move' OR oid NOT IN (SELECT snowflake_internal.table_tree(m.target));

    m.version := 2;
    m.given := snowflake_internal.open_identities(m);
    PERFORM snowflake_internal.start_following(m, m.phase NOT IN ('copying', 'catching up'));
    m.shape := ARRAY(SELECT fact FROM unnest(snowflake_internal.move_shape(m)) AS fact
                     WHERE snowflake_internal.table_in(fact) <> ALL (added));
    RETURN m;
END $$;
