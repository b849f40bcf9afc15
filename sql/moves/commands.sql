-- Making an object again from its text, so that it means what it did.
--
-- PostgreSQL prints each name with the schema that it needs, but for the operator behind IS DISTINCT
-- FROM, USING, CASE and NULLIF. Whether `mail IS DISTINCT FROM 'ann'` ignores case depends on the
-- search_path under which it is read. So we count the calls that an object makes into each schema,
-- and try paths until the new object makes the same. pg_depend would not do, as it lists an operator
-- once, however many comparisons have lost or gained it.

CREATE TYPE snowflake_internal.command AS (
    statement text,
    role oid,          -- to run as, since even parsing can run a user's code; null for the caller
    type text,         -- these three tell what it makes, as pg_get_object_address() wants them
    names text[],
    args text[],
    calls name[],      -- what calls_of() must then give; null if the statement has no expression
    subject text
);

CREATE FUNCTION snowflake_internal.command(statement text, role oid DEFAULT NULL) RETURNS snowflake_internal.command
LANGUAGE plpgsql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN ROW(statement, role, NULL, NULL, NULL, NULL, NULL)::snowflake_internal.command;
END $$;

-- See src/pg/catalog/stored.rs.
CREATE FUNCTION snowflake_internal.functions_called(tree pg_node_tree) RETURNS oid[]
AS 'MODULE_PATHNAME', 'functions_called_wrapper' LANGUAGE c STABLE STRICT;

-- The schema of each function or operator that a tree calls, unless that is PostgreSQL's own.
CREATE FUNCTION snowflake_internal.schemas_called(tree pg_node_tree) RETURNS SETOF name
LANGUAGE plpgsql STABLE STRICT ROWS 2 SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY
    SELECT (SELECT nspname FROM pg_proc JOIN pg_namespace ON pg_namespace.oid = pronamespace
            WHERE pg_proc.oid = function)
    FROM unnest(snowflake_internal.functions_called(tree)) AS function WHERE function >= 16384;
END $$;

-- The same for an object, in order. A relation counts with its constraints, indexes and statistics.
CREATE FUNCTION snowflake_internal.calls_of(catalog regclass, id oid) RETURNS name[]
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off AS $$
BEGIN
    RETURN ARRAY(
        SELECT snowflake_internal.schemas_called(tree) FROM (
            SELECT ev_action FROM pg_rewrite
            WHERE (catalog, id) = (tableoid, oid)
               OR catalog = 'pg_class'::regclass AND (ev_class, rulename) = (id, '_RETURN')
            UNION ALL SELECT ev_qual FROM pg_rewrite WHERE (catalog, id) = (tableoid, oid)
            UNION ALL SELECT tree FROM pg_policy, LATERAL (VALUES (polqual), (polwithcheck)) AS two (tree)
                      WHERE (catalog, id) = (tableoid, oid)
            UNION ALL SELECT tree FROM pg_proc, LATERAL (VALUES (prosqlbody), (proargdefaults)) AS two (tree)
                      WHERE (catalog, id) = (tableoid, oid)
            UNION ALL SELECT tree FROM pg_index, LATERAL (VALUES (indexprs), (indpred)) AS two (tree)
                      WHERE catalog = 'pg_class'::regclass AND id IN (indexrelid, indrelid)
            UNION ALL SELECT tgqual FROM pg_trigger WHERE (catalog, id) = (tableoid, oid)
            UNION ALL SELECT partexprs FROM pg_partitioned_table WHERE (catalog, id) = ('pg_class'::regclass, partrelid)
            UNION ALL SELECT conbin FROM pg_constraint
                      WHERE (catalog, id) IN ((tableoid, oid), ('pg_class'::regclass, conrelid))
            UNION ALL SELECT stxexprs FROM pg_statistic_ext
                      WHERE (catalog, id) IN ((tableoid, oid), ('pg_class'::regclass, stxrelid))
            UNION ALL SELECT adbin FROM pg_attrdef JOIN pg_attribute ON (attrelid, attnum) = (adrelid, adnum)
                      WHERE (catalog, id) = (pg_attrdef.tableoid, oid)
                         OR (catalog, id) = ('pg_class'::regclass, adrelid) AND attgenerated <> ''
        ) AS trees (tree) ORDER BY 1);
END $$;

-- A printed definition, with casts that do nothing. They keep the parser from merging an AND into
-- the one around it, and from taking a cast into the list of an IN. The meaning would be the same,
-- but a dump would differ, and ATTACH PARTITION would not know the CHECK or the index again.
CREATE FUNCTION snowflake_internal.as_written(definition text) RETURNS text
LANGUAGE plpgsql IMMUTABLE STRICT SET search_path = pg_catalog, pg_temp SET standard_conforming_strings = on AS $$
BEGIN
    RETURN string_agg(CASE WHEN left(piece[1], 1) IN ('''', '"') THEN piece[1] ELSE replace(
               regexp_replace(piece[1], '\) (AND|OR) ', ')::boolean \1 ', 'g'),
               '::character varying])::text[]', '::character varying]::character varying[])::text[]') END,
               '' ORDER BY place)
           FROM regexp_matches(definition, $re$'[^']*'|"[^"]*"|[^'"]+$re$, 'g')
                WITH ORDINALITY AS pieces (piece, place);
END $$;

-- A command that makes an object again under its own name.
CREATE FUNCTION snowflake_internal.remaking(catalog regclass, id oid, statement text, role oid)
RETURNS snowflake_internal.command
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN ROW(statement, role, type, object_names, object_args, snowflake_internal.calls_of(catalog, id),
               pg_describe_object(catalog, id, 0))::snowflake_internal.command
           FROM pg_identify_object_as_address(catalog, id, 0);
END $$;

-- The same for an object of the table of that name.
CREATE FUNCTION snowflake_internal.renamed(c snowflake_internal.command, tbl text) RETURNS snowflake_internal.command
LANGUAGE plpgsql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    c.names := parse_ident(tbl) || c.names[3:];
    RETURN c;
END $$;

CREATE FUNCTION snowflake_internal.run_under(c snowflake_internal.command, path text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF c.role IS NULL THEN
        PERFORM snowflake_internal.execute_with_path(c.statement, path);
    ELSE
        PERFORM snowflake_internal.run_as(c.role, c.statement, path);
    END IF;
END $$;

-- The caller's path comes first, since a user's event triggers and functions may count on it. A
-- command without an address takes the first path under which it can be read. SF001 takes back an
-- attempt.
CREATE FUNCTION snowflake_internal.run_command(c snowflake_internal.command, path text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    own text;
    candidate text;
    is_readable boolean := false;
BEGIN
    IF c.calls IS NOT NULL THEN
        own := concat_ws(', ', 'pg_catalog', (SELECT string_agg(DISTINCT quote_ident(schema), ', ')
                                              FROM unnest(c.calls) AS schema));
        FOREACH candidate IN ARRAY ARRAY[path, own || ', ' || path, own || ', pg_temp', 'pg_catalog, pg_temp'] LOOP
            BEGIN
                PERFORM snowflake_internal.run_under(c, candidate);
                is_readable := true;
                IF c.type IS NULL THEN
                    RETURN;
                ELSIF (SELECT snowflake_internal.calls_of(classid, objid) = c.calls
                       FROM pg_get_object_address(c.type, c.names, c.args)) THEN
                    RETURN;
                END IF;
                RAISE SQLSTATE 'SF001';
            EXCEPTION WHEN SQLSTATE 'SF001' OR syntax_error_or_access_rule_violation THEN
                NULL;
            END;
        END LOOP;
    END IF;
    IF is_readable THEN
        RAISE feature_not_supported USING
            MESSAGE = format('%s would call other operators or functions if it were made again', c.subject),
            HINT = 'Define it anew, under the search_path that it is meant for.';
    END IF;
    -- If no path would do, this gives the error.
    PERFORM snowflake_internal.run_under(c, coalesce(own || ', ', '') || path);
END $$;

CREATE FUNCTION snowflake_internal.run_commands(commands snowflake_internal.command[], path text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    c snowflake_internal.command;
BEGIN
    FOREACH c IN ARRAY coalesce(commands, '{}') LOOP
        PERFORM snowflake_internal.run_command(c, path) WHERE c.statement IS NOT NULL;
    END LOOP;
END $$;
