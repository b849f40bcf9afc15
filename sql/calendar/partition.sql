-- Keeping up the calendar partitions of a table that is partitioned by range of an ID.

-- Whether a column holds gene IDs, in the table or in any of its partitions: it is declared
-- to, is a gene_id_ops key, or refers to a column that is either.
CREATE FUNCTION snowflake_internal.holds_gene_ids(parent regclass, col name) RETURNS boolean
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET enable_nestloop = off SET jit = off AS $$
    WITH genes AS (
        SELECT rel::oid, num FROM snowflake_internal.id_columns() WHERE kind = 'gene'
        UNION ALL
        SELECT rel, num FROM snowflake_internal.gene_partition_keys() WHERE is_id
    )
    SELECT EXISTS (
        SELECT attrelid, attnum FROM pg_attribute
        WHERE attrelid IN (SELECT snowflake_internal.table_tree(parent)) AND attname = col
        INTERSECT (
            TABLE genes
            UNION ALL
            SELECT rel, num FROM snowflake_internal.foreign_key_columns()
            WHERE (target_rel, target_num) IN (TABLE genes)))
$$;

-- Checks the arguments, and gathers what the plan is made from.
CREATE FUNCTION snowflake_internal.calendar_of(
    parent regclass, every interval, ahead integer, keep interval, time_zone text, layout text,
    since timestamptz, path text)
RETURNS snowflake_internal.calendar
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    key CONSTANT record := snowflake_internal.range_key(parent);
    kind CONSTANT text := CASE
        WHEN key.is_uuid THEN 'uuid'
        WHEN snowflake_internal.holds_gene_ids(parent, key.col) THEN 'gene'
        ELSE 'plain' END;
    clocks CONSTANT record := snowflake_internal.id_clocks(kind);
BEGIN
    every := snowflake_internal.period_length(every);
    IF ahead NOT BETWEEN 0 AND 1000 THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('ahead must be from 0 to 1000, not %s', ahead);
    ELSIF key.is_uuid AND layout IS NOT NULL THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('partition key "%s" of %s is a uuid, which has no layout', key.col, parent);
    END IF;
    PERFORM snowflake_internal.require_sound_keep(keep, every);
    PERFORM snowflake_internal.require_time_zone(time_zone);
    -- Such a drop looks at rows, and changes foreign keys, in ways that don't reach the shards.
    PERFORM snowflake_internal.require_no_citus(
        parent, 'drop the old partitions of',
        'That works unless the key is a uuid, or a foreign key refers to the table. '
        'Leave keep out, and drop them yourself.')
    WHERE keep IS NOT NULL AND (key.is_uuid OR EXISTS (SELECT FROM snowflake_internal.incoming_keys(parent)));

    layout := coalesce(layout, CASE kind
        WHEN 'gene' THEN 'gene'
        WHEN 'plain' THEN (snowflake_internal.generator_status()).layout END);
    IF layout IS NULL AND NOT key.is_uuid THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = 'the server''s value of snowflake_ext.layout is not known',
            HINT = 'Correct the setting, or pass a layout.';
    END IF;
    RETURN (parent, key.col, snowflake_internal.scale_of(layout), every, ahead, keep, since, time_zone,
            clocks.present, array_remove(ARRAY[clocks.present, clocks.wall, clocks.next_id], NULL),
            snowflake_internal.range_partitions(parent, key.is_uuid), path);
END $$;

-- Refuses a layout that has no IDs at present, and warns of what will end the partitions:
-- the end of the layout, or a partition without one.
CREATE FUNCTION snowflake_internal.require_calendar_room(calendar snowflake_internal.calendar) RETURNS void
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    scale CONSTANT snowflake_internal.id_scale := calendar.scale;
    end_ms CONSTANT numeric := scale.epoch_ms + scale.ticks * scale.tick_ms;
    horizon CONSTANT timestamptz := calendar.present + (calendar.ahead + 1) * calendar.every;
    endless CONSTANT regclass := (
        SELECT rel FROM unnest(calendar.partitions)
        WHERE upper_inf(ids) AND ids @> snowflake_internal.floor_on(scale, horizon));
BEGIN
    IF NOT numrange(scale.epoch_ms, end_ms) @> (1000 * extract(epoch FROM calendar.present)) THEN
        RAISE datetime_field_overflow USING
            MESSAGE = format('the layout of %s has no IDs for the present time', calendar.parent),
            HINT = 'Pass the layout that its IDs have. If it is that one, check the clock.';
    ELSIF end_ms < 1000 * extract(epoch FROM horizon) THEN
        RAISE WARNING USING
            MESSAGE = format('the layout of %s expires at %s',
                             calendar.parent, to_timestamp(end_ms / 1000)),
            DETAIL = 'No partition is made for a later time.';
    ELSIF endless IS NOT NULL THEN
        RAISE WARNING USING
            MESSAGE = format('no partition can follow %s, which ends at MAXVALUE', endless),
            HINT = CASE WHEN EXISTS (SELECT FROM snowflake_internal.incoming_keys(calendar.parent))
                THEN 'Foreign keys keep it from being detached. Use snowflake_move() to move the table into one '
                     'whose last partition has an upper bound.'
                ELSE 'Detach it, and attach it again with an upper bound.' END;
    END IF;
END $$;

CREATE FUNCTION snowflake_internal.snowflake_partition(
    parent regclass, every interval, ahead integer, keep interval, time_zone text, layout text,
    dry_run boolean, since timestamptz, path text)
RETURNS SETOF text
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    calendar snowflake_internal.calendar;
    steps snowflake_internal.calendar_step[];
    step snowflake_internal.calendar_step;
BEGIN
    IF num_nulls(parent, every, ahead, time_zone, dry_run) > 0 THEN
        RAISE null_value_not_allowed USING
            MESSAGE = 'of the arguments of snowflake_partition(), only keep, layout and since may be null';
    ELSIF NOT dry_run THEN
        PERFORM snowflake_internal.require_fresh_snapshots('snowflake_partition');
    END IF;
    calendar := snowflake_internal.calendar_of(parent, every, ahead, keep, time_zone, layout, since, path);
    PERFORM snowflake_internal.require_calendar_room(calendar);

    IF dry_run THEN
        steps := snowflake_internal.calendar_plan(calendar);
        steps := snowflake_internal.guard_drops(
            calendar, steps, snowflake_internal.search_uuids(calendar, steps, '{}', dry_run));
    ELSE
        steps := snowflake_internal.apply_calendar_plan(calendar);
    END IF;
    FOREACH step IN ARRAY steps LOOP
        IF step.obstacle IS NULL THEN
            RETURN QUERY SELECT unnest(step.statements);
        ELSE
            RAISE WARNING USING
                MESSAGE = format('partition "%s" of %s is not %s', step.name, parent,
                                 CASE WHEN step.dropped IS NULL THEN 'made' ELSE 'dropped' END),
                DETAIL = step.obstacle, HINT = step.remedy;
        END IF;
    END LOOP;
END $$;

CREATE FUNCTION snowflake_partition(
    parent regclass, every interval, ahead integer DEFAULT 3, keep interval DEFAULT NULL,
    time_zone text DEFAULT 'UTC', layout text DEFAULT NULL, dry_run boolean DEFAULT true,
    since timestamptz DEFAULT NULL)
RETURNS SETOF text
AS 'MODULE_PATHNAME', 'enter_wrapper' LANGUAGE c;
COMMENT ON FUNCTION snowflake_partition
IS 'the statements that make past and coming calendar partitions and drop old ones; runs them unless dry_run';

-- A dump from 0.2.0 names that function without `since`, wherever its privileges were changed. It
-- must restore whole, and an overload would make calls ambiguous.
CREATE FUNCTION snowflake_internal.complete_dumped_grants() RETURNS event_trigger
AS 'MODULE_PATHNAME', 'complete_dumped_grants_wrapper' LANGUAGE c;
CREATE EVENT TRIGGER snowflake_ext_dumped_grants ON ddl_command_start
WHEN TAG IN ('GRANT', 'REVOKE') EXECUTE FUNCTION snowflake_internal.complete_dumped_grants();
ALTER EVENT TRIGGER snowflake_ext_dumped_grants ENABLE ALWAYS;
