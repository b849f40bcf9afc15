-- Pieces of the statements that write and compare the rows of a move.
--
-- In those statements s is the source, t the target, and l has keys from the log.

-- The condition that two keys are equal, each given as a template for listed().
CREATE FUNCTION snowflake_internal.same_key(m snowflake_internal.move, a text, b text) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN string_agg(format('%s OPERATOR(%I.=) %s', format(a, name, number), schema, format(b, name, number)), ' AND ')
           FROM unnest(m.key, m.key_operators) WITH ORDINALITY AS key (name, schema, number);
END $$;

-- The columns that are written to the target, and their values in a row of the source's. PostgreSQL
-- would cut off trailing spaces to make a string fit a narrower column, so we make sure that it is
-- an error instead. PL/pgSQL reserves words that quote_ident() leaves bare, such as "begin".
CREATE FUNCTION snowflake_internal.written(m snowflake_internal.move, alias text, OUT columns text, OUT sources text)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    SELECT string_agg(name, ', '), string_agg(format(CASE
        WHEN t.atttypid = 'varchar'::regtype AND t.atttypmod NOT IN (-1, s.atttypmod)
        THEN $value$CASE WHEN pg_catalog.length(%1$s::text) OPERATOR(pg_catalog.>) %2$s
                         THEN pg_catalog.concat(%1$s, '.') ELSE %1$s::text END$value$
        ELSE '%s' END, alias || '.' || name, t.atttypmod - 4), ', ')
    INTO columns, sources
    FROM snowflake_internal.columns_of(m.source) AS s
    LEFT JOIN snowflake_internal.columns_of(m.target) AS t USING (attname),
         format('"%s"', replace(attname, '"', '""')) AS name
    WHERE s.attgenerated = '';
END $$;

-- The start of a statement that copies rows, between the tables or between their guards.
CREATE FUNCTION snowflake_internal.insertion(m snowflake_internal.move, source text, target text) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN format(
        'INSERT INTO %s (%s) OVERRIDING SYSTEM VALUE SELECT %s FROM %s AS s', target, columns, sources, source)
           FROM snowflake_internal.written(m, 's');
END $$;

-- A row in the wider types. Its bytes can be compared, which needs no equality operator and is not
-- fooled by one.
CREATE FUNCTION snowflake_internal.row_image(m snowflake_internal.move, alias text) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN format('ROW(%s)', string_agg(
               format('%s."%s"::%s', alias, replace(attname, '"', '""'), format_type(atttypid, -1)), ', '))
           FROM snowflake_internal.columns_of(CASE WHEN m.is_switched THEN m.source ELSE m.target END);
END $$;

-- The condition that two rows differ, either of which may be missing.
CREATE FUNCTION snowflake_internal.rows_differ(m snowflake_internal.move) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN format('pg_catalog.record_image_ne(%s, %s)', snowflake_internal.row_image(m, 's'),
                  snowflake_internal.row_image(m, 't'));
END $$;
