-- What the database has that the portable edition has no form for.

CREATE FUNCTION snowflake_internal.not_portable(object text, detail text, hint text) RETURNS snowflake_internal.concern
LANGUAGE sql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT '2BP01', object, 'cannot replace snowflake_ext by the portable edition', detail, hint
$$;

-- What DROP EXTENSION will remove, once the shared functions and the counters have left the extension.
CREATE FUNCTION snowflake_internal.leaving_objects() RETURNS TABLE (catalog oid, object oid)
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET jit = off AS $$
    WITH RECURSIVE leaving (catalog, object) AS (
        SELECT tableoid, oid FROM pg_extension WHERE extname = 'snowflake_ext'
        UNION
        SELECT classid, objid FROM leaving JOIN pg_depend ON (refclassid, refobjid) = (catalog, object)
        WHERE deptype IN ('e', 'i', 'a') AND (classid, objid) NOT IN (
            SELECT 'pg_proc'::regclass::oid, snowflake_internal.shared_functions()::oid
            UNION ALL SELECT 'pg_namespace'::regclass, 'snowflake_counter'::regnamespace))
    TABLE leaving
$$;

-- The columns of tables whose whole default is gene_default().
CREATE FUNCTION snowflake_internal.gene_defaults() RETURNS TABLE (default_oid oid, rel regclass, col name, type regtype)
LANGUAGE sql STABLE ROWS 10 SET search_path = pg_catalog, pg_temp AS $$
    SELECT def.oid, adrelid, attname, atttypid
    FROM pg_depend JOIN pg_attrdef AS def ON (classid, objid) = (def.tableoid, def.oid)
    JOIN pg_attribute ON (attrelid, attnum) = (adrelid, adnum)
    JOIN pg_class ON pg_class.oid = adrelid AND relkind IN ('r', 'p') AND relpersistence <> 't'
    WHERE (refclassid, refobjid) = ('pg_proc'::regclass, snowflake_internal.our_function('gene_default', '{}'))
      AND EXISTS (SELECT FROM snowflake_internal.expression_parts(adbin) WHERE is_whole AND function = refobjid)
$$;

CREATE FUNCTION snowflake_internal.unportable_dependents() RETURNS SETOF snowflake_internal.concern
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET standard_conforming_strings = on AS $$
    WITH leaving AS MATERIALIZED (SELECT * FROM snowflake_internal.leaving_objects())
    SELECT DISTINCT snowflake_internal.not_portable(dependent, format('%s needs %s.', dependent, needed), CASE
        WHEN refclassid IN ('pg_opclass'::regclass, 'pg_opfamily'::regclass)
        THEN 'Use snowflake_move() to move a gene table into one without a gene operator class. '
             'If that is partitioned by its ID, have each INSERT give the ID.'
        WHEN needed ~ '\mcounter_\w+\(' THEN 'Call nextval() on the counter''s sequence, as in nextval(''snowflake_counter.invoices'').'
        WHEN needed ~ '\mgene_default\(' THEN 'Drop the default gene_default(), and have each INSERT give the value.'
        ELSE 'Drop what needs the extension, or change it to do without.' END)
    FROM leaving JOIN pg_depend ON (refclassid, refobjid) = (catalog, object),
         pg_describe_object(classid, objid, objsubid) AS dependent, pg_describe_object(refclassid, refobjid, 0) AS needed
    WHERE (classid, objid) NOT IN (TABLE leaving) AND deptype IN ('n', 'x') AND (classid, objid) NOT IN (
        SELECT 'pg_proc'::regclass::oid, snowflake_internal.shared_functions()::oid
        UNION ALL SELECT 'pg_attrdef'::regclass, default_oid FROM snowflake_internal.gene_defaults())
$$;

-- The code of users' functions. PostgreSQL doesn't record what it calls, unless it is in standard SQL.
CREATE FUNCTION snowflake_internal.users_code() RETURNS TABLE (owner text, code text)
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT pg_describe_object(tableoid, oid, 0), concat(pg_get_function_arguments(oid), prosrc) FROM pg_proc
    WHERE oid >= 16384 AND probin IS NULL AND prosrc ~* 'snowflake_|comb_|gene_|counter_|ketama_|jump_'
      AND (tableoid, oid) NOT IN (SELECT * FROM snowflake_internal.leaving_objects())
      AND pronamespace NOT IN (SELECT relnamespace FROM pg_class WHERE relname = 'snowflake__plain_tickets'
                               AND relnamespace <> snowflake_internal.home())
$$;

CREATE FUNCTION snowflake_internal.unportable_calls() RETURNS SETOF snowflake_internal.concern
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET standard_conforming_strings = on AS $$
    WITH pattern AS MATERIALIZED (
        SELECT '\m(' || string_agg(coalesce(proname || '(?=\s*\()', relname), '|') 
               || '|comb_time(?=\s*\(([^()]|\(([^()]|\([^()]*\))*\))*,))\M'
        FROM snowflake_internal.leaving_objects()
        LEFT JOIN pg_proc ON (catalog, object, pronamespace) = (pg_proc.tableoid, pg_proc.oid, snowflake_internal.home())
                         AND proname <> 'comb_time'
        LEFT JOIN pg_class ON (catalog, object, relnamespace) = (pg_class.tableoid, pg_class.oid, snowflake_internal.home()))
    SELECT DISTINCT snowflake_internal.not_portable(owner, format('%s uses %s.', owner, used[1]),
                                                    'Drop what needs the extension, or change it to do without.')
    FROM snowflake_internal.users_code(), regexp_matches(snowflake_internal.bare_code(code), (TABLE pattern), 'g') AS used
$$;

-- Each string that is a layout, in something that calls a function that takes one.
CREATE FUNCTION snowflake_internal.layout_literals() RETURNS TABLE (owner text, layout text, plainest text)
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET standard_conforming_strings = on AS $$
    WITH source (owner, code) AS (
        SELECT * FROM snowflake_internal.users_code() WHERE code ~* 'snowflake_(parse|time|floor|make)'
        UNION
        SELECT pg_describe_object(classid, objid, 0), CASE classid::regclass::text
            WHEN 'pg_class' THEN coalesce(pg_get_indexdef(objid), pg_get_partkeydef(objid))
            WHEN 'pg_constraint' THEN pg_get_constraintdef(objid)
            WHEN 'pg_rewrite' THEN pg_get_ruledef(objid)
            WHEN 'pg_trigger' THEN pg_get_triggerdef(objid)
            WHEN 'pg_statistic_ext' THEN pg_get_statisticsobjdef(objid)
            WHEN 'pg_proc' THEN concat(pg_get_function_arguments(objid), pg_get_function_sqlbody(objid))
            WHEN 'pg_type' THEN (SELECT typdefault FROM pg_type WHERE oid = objid)
            WHEN 'pg_attrdef' THEN (SELECT pg_get_expr(adbin, adrelid) FROM pg_attrdef WHERE oid = objid)
            WHEN 'pg_policy' THEN (SELECT concat(pg_get_expr(polqual, polrelid), pg_get_expr(polwithcheck, polrelid))
                                   FROM pg_policy WHERE oid = objid) END
        FROM snowflake_internal.shared_functions() AS function
        JOIN pg_proc ON pg_proc.oid = function AND 'layout' = ANY (proargnames)
        JOIN pg_depend ON (refclassid, refobjid) = (pg_proc.tableoid, pg_proc.oid))
    SELECT DISTINCT owner, literal[1], plainest
    FROM source, regexp_matches(code, $re$'([^']+)(?=')$re$, 'g') AS literal,
         snowflake_internal.portable_layout(literal[1])
    WHERE plainest IS NOT NULL
$$;

-- A stored expression calls our functions for any role. The portable ones, but for those that have
-- their owner's rights, look their helpers up in the schema.
CREATE FUNCTION snowflake_internal.shut_out_roles() RETURNS SETOF snowflake_internal.concern
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT DISTINCT snowflake_internal.not_portable(
        role, format('%s would need USAGE on schema %s to use %s.', role, pronamespace::regnamespace, rel.oid::regclass),
        format('Run GRANT USAGE ON SCHEMA %s TO %s.', pronamespace::regnamespace, role))
    FROM pg_proc JOIN pg_depend AS call ON (call.refclassid, call.refobjid) = (pg_proc.tableoid, pg_proc.oid)
    JOIN pg_depend AS part ON (part.classid, part.objid) = (call.classid, call.objid) AND part.deptype IN ('a', 'i')
    JOIN pg_class AS rel ON (part.refclassid, part.refobjid) = (rel.tableoid, rel.oid),
         aclexplode(coalesce(relacl, acldefault('r', relowner))), snowflake_internal.role_name(grantee) AS role
    WHERE (pg_proc.oid IN (SELECT snowflake_internal.shared_functions()) OR proname = 'gene_default')
      AND pronamespace = snowflake_internal.home() AND proname NOT IN ('snowflake_next', 'gene_next', 'gene_matches')
      AND (proname, pronargs) <> ('comb_uuid', 0) AND NOT has_schema_privilege(grantee, pronamespace, 'USAGE')
$$;

CREATE FUNCTION snowflake_internal.is_refused(statement text) RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    EXECUTE statement;
    RETURN false;
EXCEPTION WHEN invalid_parameter_value OR sequence_generator_limit_exceeded THEN
    RETURN true;
END $$;

-- The portable edition reads fewer ways of writing a layout or a CHECK. It alone knows which, so we
-- install it in a schema of its own, ask it, and roll that back.
CREATE FUNCTION snowflake_internal.unportable_by_trial(layout text) RETURNS snowflake_internal.concern[]
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    trial CONSTANT text := 'snowflake_trial_' || replace(gen_random_uuid()::text, '-', '');
    concerns snowflake_internal.concern[];
    d record;
    ids text[];
BEGIN
    EXECUTE format('CREATE SCHEMA %I', trial);
    PERFORM snowflake_internal.execute_with_path(snowflake_internal.portable_script(), trial);
    concerns := ARRAY(
        SELECT snowflake_internal.not_portable(
            owner, format('%s has the layout %L, which is %L in the portable edition.', owner, it.layout, plainest),
            'Write each layout in the way that the portable edition reads.')
        FROM snowflake_internal.layout_literals() AS it
        WHERE snowflake_internal.is_refused(format('SELECT %I.snowflake_time(0, %L)', trial, it.layout))
        UNION ALL
        SELECT snowflake_internal.not_portable(
            'snowflake_ext.layout', format('The portable edition makes no IDs under the layout %L.', layout),
            'It needs an epoch that is fewer than 2^43 ticks ago.')
        WHERE snowflake_internal.is_refused(
            format('SELECT %1$I.snowflake_configure(0, %2$L); SELECT %1$I.snowflake_next()', trial, layout)));

    FOR d IN SELECT tgrelid::regclass AS rel FROM pg_trigger
             WHERE (tgfoid, tgnargs, tgparentid) = (snowflake_internal.our_function('gene_assign', '{}'), 0, 0) LOOP
        EXECUTE format('SELECT array_agg(DISTINCT id) FROM %I.snowflake__links($1)', trial) INTO ids USING d.rel;
        CONTINUE WHEN cardinality(ids) = 1;
        concerns := concerns || snowflake_internal.not_portable(
            d.rel::text, format('The portable gene_assign() can''t read the CHECK of %s.', d.rel),
            'Name the columns in the trigger, as in gene_assign(id, user_id).');
    END LOOP;
    FOR d IN SELECT * FROM snowflake_internal.gene_defaults() ORDER BY rel LOOP
        EXECUTE format('SELECT array_agg(DISTINCT id) FROM %I.snowflake__links($1)', trial) INTO ids USING d.rel;
        CONTINUE WHEN ids = ARRAY[quote_ident(d.col)] AND d.type = 'bigint'::regtype AND NOT EXISTS (
            SELECT FROM snowflake_internal.table_tree(d.rel) AS rel
            JOIN pg_attribute ON (attrelid, attname) = (rel, d.col)
            JOIN pg_depend ON (classid, objid, objsubid, refobjid, deptype) = ('pg_class'::regclass, rel, attnum, rel, 'i'));
        concerns := concerns || snowflake_internal.not_portable(
            d.rel::text, format('The trigger gene_assign() can''t fill column %I of %s.', d.col, d.rel),
            'That trigger fills a table''s one bigint ID, unless it is in the partition key. '
            'Otherwise drop the default gene_default(), and have each INSERT give the value.');
    END LOOP;
    RAISE SQLSTATE 'SF001';
EXCEPTION WHEN SQLSTATE 'SF001' THEN
    RETURN concerns;
END $$;

CREATE FUNCTION snowflake_internal.eject_obstacles(layout text, path text) RETURNS snowflake_internal.concern[]
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF snowflake_internal.has_citus() THEN
        RETURN ARRAY[snowflake_internal.not_portable(
            'extension citus', 'Each node of a Citus cluster would have the same worker ID.',
            'Bring the tables back with undistribute_table(), and drop the extension citus.')];
    END IF;
    RETURN ARRAY(
        SELECT snowflake_internal.not_portable(m.source::text, format('The move of %s is not finished.', m.source),
                                               'Call snowflake_move_finish() or snowflake_move_undo().')
        FROM snowflake_internal.known_moves(path) AS m
        UNION ALL
        SELECT snowflake_internal.not_portable(
            'claims', format('There are claims that last until %s.', max(expires_at)),
            'Wait for the claims to expire, or give them up with DELETE FROM snowflake_internal.claims.')
        FROM snowflake_internal.claims HAVING max(expires_at) > clock_timestamp()
        UNION ALL SELECT c FROM snowflake_internal.unportable_dependents() AS c
        UNION ALL SELECT c FROM snowflake_internal.unportable_calls() AS c
        UNION ALL SELECT c FROM snowflake_internal.shut_out_roles() AS c
    ) || snowflake_internal.unportable_by_trial(layout);
END $$;
