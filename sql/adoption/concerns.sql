-- All that bears on widening or adopting a column, however that is done. snowflake_adopt(),
-- snowflake_adopt_online(), snowflake_widen() and snowflake_adopt_check() each add only what is in
-- the way of their own method.

-- Refuses values that would read as a wrong time. With row_security off,
-- a policy that would hide the highest ID is an error.
CREATE FUNCTION snowflake_internal.max_stored_id(tbl regclass, col name, path text) RETURNS bigint
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET row_security = off AS $$
DECLARE
    highest CONSTANT bigint := id FROM snowflake_internal.query_with_path(
        format('SELECT pg_catalog.max(%I)::bigint FROM %s', col, snowflake_internal.qualified_name(tbl)),
        path) AS (id bigint);
BEGIN
    PERFORM snowflake_internal.require_right_times(tbl, col, highest, path);
    RETURN highest;
END $$;

-- A dry run makes no ID, and works from the status.
CREATE FUNCTION snowflake_internal.next_id(dry_run boolean) RETURNS bigint
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    upcoming bigint;
BEGIN
    EXECUTE format(
        CASE WHEN dry_run
            THEN 'SELECT greatest(last_id + 1, %1$s.snowflake_floor(clock_timestamp() + clock_lead))
                  FROM %1$s.snowflake_status'
            ELSE 'SELECT %s.snowflake_next()'
        END, snowflake_internal.home()) INTO upcoming;
    RETURN upcoming;
END $$;

-- Returns an ID that no later one will be below, and refuses it unless it is above
-- those in the column, and fits in with them.
CREATE FUNCTION snowflake_internal.first_new_id(tbl regclass, col name, dry_run boolean, path text)
RETURNS bigint
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    -- This comes first: once an ID has been made, the layout can't change to one with lower IDs.
    highest CONSTANT bigint := CASE
        WHEN snowflake_internal.may_act_for(snowflake_internal.owner_of(tbl))
        THEN snowflake_internal.run_on_rows(
            tbl, format('SELECT snowflake_internal.max_stored_id(%s, %L, %L)', tbl::oid, col, path), path)::bigint
        ELSE snowflake_internal.max_stored_id(tbl, col, path) END;
    upcoming CONSTANT bigint := snowflake_internal.next_id(dry_run);
BEGIN
    -- IDs only rise, so if the next is above the highest then all are. Moving
    -- the generator up instead would let any table's owner skew everyone's IDs.
    IF upcoming <= highest THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('new IDs would not be above those in column "%s" of %s', col, tbl),
            DETAIL = format('The highest is %s, and the next would be %s.', highest, upcoming),
            HINT = 'Set snowflake_ext.layout to the layout that made them (snowflake_guess() '
                   'suggests presets) or, if their clock was ahead, wait for ours to pass it.';
    END IF;
    RETURN upcoming;
END $$;

-- Signs that the caller has named the wrong column. One that draws on a sequence makes IDs already, and
-- a deferred key may be meant for a row that comes before the one it refers to.
CREATE FUNCTION snowflake_internal.wrong_column_concerns(tbl regclass, col name)
RETURNS SETOF snowflake_internal.concern
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    own CONSTANT pg_attribute := snowflake_internal.integer_column(tbl, col);
    object CONSTANT text := format('%s.%I', tbl, col);
BEGIN
    IF EXISTS (SELECT FROM snowflake_internal.drawn_sequences(tbl, col))
       OR snowflake_internal.defaults_to_next(tbl, col) THEN
        RETURN;
    END IF;
    RETURN QUERY
    SELECT '55000', object,
           format('column "%s" of %s refers to column "%s" of %s', col, tbl, attname, confrelid::regclass),
           'A new ID of its own would match no row there.',
           format('Adopt column "%s" of %s, which widens this one too.', attname, confrelid::regclass)
    FROM snowflake_internal.column_constraints(tbl, own.attnum), unnest(conkey, confkey) AS pair (source, target)
    JOIN pg_attribute ON attnum = target
    WHERE contype = 'f' AND (conrelid, source) = (tbl, own.attnum) AND attrelid = confrelid
      AND conparentid = 0 AND NOT condeferrable;

    RETURN QUERY
    SELECT NULL, object, format('column "%s" of %s is no key, and its default is not an ID', col, tbl),
           format('New rows will get an ID instead of %s.', pg_get_expr(adbin, adrelid)),
           'See that you have named the right column.'
    FROM pg_attrdef
    WHERE (adrelid, adnum) = (tbl, own.attnum)
      AND NOT EXISTS (SELECT FROM snowflake_internal.expression_parts(adbin)
                      WHERE function >= 16384 OR function = 'nextval'::regproc)
      AND NOT EXISTS (SELECT FROM pg_index WHERE indrelid = tbl AND indisunique AND adnum = ANY (indkey));
END $$;

-- What adoption meets, and a mere widening does not.
CREATE FUNCTION snowflake_internal.new_id_concerns(tbl regclass, col name, path text)
RETURNS SETOF snowflake_internal.concern
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET jit = off AS $$
BEGIN
    RETURN QUERY
    SELECT '55000', 'server', 'the server cannot make IDs', obstacle, remedy
    FROM snowflake_internal.generator_status() WHERE obstacle IS NOT NULL AND NOT in_recovery;
    RETURN QUERY SELECT * FROM snowflake_internal.wrong_column_concerns(tbl, col);
    RETURN QUERY SELECT * FROM snowflake_internal.refusal_of(
        tbl::text, format('SELECT snowflake_internal.require_not_gene_id(%s, %L)', tbl::oid, col), path);
    IF row_security_active(tbl) THEN
        RETURN NEXT ('42501'::text, tbl::text,
                     format('row-level security may hide the highest ID of %s from %I', tbl, current_user),
                     NULL::text, 'Call as a superuser, or as a role with BYPASSRLS that has '
                                 'the owner''s rights.'::text);
    ELSE
        RETURN QUERY SELECT * FROM snowflake_internal.refusal_of(
            tbl::text, format('SELECT snowflake_internal.first_new_id(%s, %L, true, %L)', tbl::oid, col, path), path);
    END IF;
    RETURN QUERY SELECT * FROM snowflake_internal.refusal_of(
        tbl::text, format('SELECT snowflake_internal.require_no_sequence_code(%s, %L)', tbl::oid, col), path);

    RETURN QUERY
    SELECT NULL, tbl::text, format('lastval() and currval() will not give the new IDs of %s', tbl),
           'They may give the ID of another row instead, without an error.',
           format('Read the ID with INSERT ... RETURNING %I.', col)
    FROM snowflake_internal.family_columns(tbl, col)
    WHERE attidentity <> '' OR EXISTS (
        SELECT FROM pg_attrdef, snowflake_internal.expression_parts(adbin)
        WHERE (adrelid, adnum) = (attrelid, attnum) AND function = 'nextval'::regproc)
    LIMIT 1;
    RETURN QUERY SELECT * FROM snowflake_internal.gene_key_concerns(tbl, col);
END $$;

-- After a mere widening the values grow only slowly, so what they would overflow is no error.
CREATE FUNCTION snowflake_internal.adoption_concerns(tbl regclass, col name, adopts boolean, path text)
RETURNS SETOF snowflake_internal.concern
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    upcoming CONSTANT bigint := CASE WHEN adopts THEN snowflake_internal.next_id(true) ELSE 2147483648 END;
    overflow CONSTANT text := CASE WHEN adopts THEN '22003' END;
BEGIN
    IF adopts THEN
        RETURN QUERY SELECT * FROM snowflake_internal.new_id_concerns(tbl, col, path);
    END IF;
    RETURN QUERY
    SELECT * FROM snowflake_internal.check_concerns(tbl, col, upcoming)
    UNION ALL SELECT * FROM snowflake_internal.generated_concerns(tbl, col, upcoming, overflow)
    UNION ALL SELECT * FROM snowflake_internal.cast_concerns(tbl, col, overflow)
    UNION ALL SELECT * FROM snowflake_internal.trigger_concerns(tbl, col, adopts)
    UNION ALL SELECT * FROM snowflake_internal.function_concerns(tbl, col)
    UNION ALL SELECT * FROM snowflake_internal.reference_concerns(tbl, col);
END $$;

-- Who else still expects small IDs in the columns that are narrow: subscribers, and open sessions.
-- snowflake_adopt_online() would leave the subscribers no time.
CREATE FUNCTION snowflake_internal.outside_concerns(tbl regclass, col name, adopts boolean, refuses_published boolean)
RETURNS SETOF snowflake_internal.concern
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    narrow CONSTANT oid[] := ARRAY(SELECT attrelid FROM snowflake_internal.narrow_columns(tbl, col));
    steps CONSTANT text := format(
        'Take three steps: CALL snowflake_widen(%1$L, %2$L), on the subscribers first; renew the connections; '
        'and SELECT snowflake_adopt(%1$L, %2$L, dry_run => false).', tbl, col);
BEGIN
    IF cardinality(narrow) = 0 THEN
        RETURN;
    END IF;
    RETURN QUERY
    SELECT CASE WHEN refuses_published THEN '55000' END, format('publication %I', pubname),
           format('publication %I sends columns that its subscribers may keep as integers', pubname),
           'A subscriber stops at the first ID that it can''t hold, and one with binary = true '
           'as soon as the types differ.', steps
    FROM snowflake_internal.publications_of(narrow);

    PERFORM pg_stat_clear_snapshot();
    RETURN QUERY
    SELECT NULL, format('database %I', current_database()),
           format('%s other %s open, and may have prepared statements for the old type', count(*),
                  CASE count(*) WHEN 1 THEN 'session is' ELSE 'sessions are' END),
           'A parameter whose type was inferred stays an integer, and fails for each large ID.',
           CASE WHEN adopts THEN steps ELSE 'Renew the connections afterwards.' END
    FROM pg_stat_activity
    WHERE datname = current_database() AND pid <> pg_backend_pid() AND usesysid IS NOT NULL
      AND coalesce(backend_type = 'client backend', true)
    HAVING count(*) > 0;
END $$;
