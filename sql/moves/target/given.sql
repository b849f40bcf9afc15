-- An undo leaves the user's target as it was given.
--
-- Before a move changes that table, it records the commands that would furnish it again, each with
-- the table that it is for. At the end it strips those tables, and runs the commands. The switch
-- adds what it has changed of the source's. They are all run as the owner, who can edit them.

CREATE FUNCTION snowflake_internal.sequence_options(sequence regclass) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT format('START %s INCREMENT %s CACHE %s MINVALUE %s MAXVALUE %s %s',
                  seqstart, seqincrement, seqcache, seqmin, seqmax, CASE WHEN seqcycle THEN 'CYCLE' END)
    FROM pg_sequence WHERE seqrelid = sequence
$$;

-- The commands that give a bare table all that this one has, but for what its parent gives it.
CREATE FUNCTION snowflake_internal.furnishings(rel regclass) RETURNS SETOF snowflake_internal.command
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    s snowflake_internal.structure;
    statement text;
BEGIN
    FOR s IN SELECT * FROM snowflake_internal.structures(rel) WHERE NOT is_inherited AND kind <> 'FOREIGN KEY' LOOP
        s.body := snowflake_internal.as_written(s.body);
        statement := snowflake_internal.structure_statement(s, rel::text, s.name);
        RETURN NEXT CASE s.kind WHEN 'NOT NULL' THEN snowflake_internal.command(statement)
                                ELSE snowflake_internal.remaking(s.catalog, s.id, statement, NULL) END;
        RETURN NEXT snowflake_internal.command(snowflake_internal.index_settings(s.id, s.id));
    END LOOP;
    RETURN QUERY
    SELECT c.* FROM snowflake_internal.columns_of(rel), snowflake_internal.column_sequences(rel, attnum),
                    snowflake_internal.command(format(
        CASE WHEN is_identity THEN 'ALTER TABLE %1$s ALTER %2$I ADD GENERATED %5$s AS IDENTITY (SEQUENCE NAME %3$s);
                                    ALTER SEQUENCE %3$s AS %6$s %4$s RESTART'
             ELSE 'CREATE SEQUENCE IF NOT EXISTS %3$s AS %6$s %4$s OWNED BY %1$s.%2$I' END,
        rel, attname, sequence, snowflake_internal.sequence_options(sequence), CASE attidentity
            WHEN 'a' THEN 'ALWAYS' ELSE 'BY DEFAULT' END,
        (SELECT seqtypid::regtype FROM pg_sequence WHERE seqrelid = sequence))) AS c;
    RETURN QUERY
    SELECT c.* FROM snowflake_internal.columns_of(rel) AS col JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum),
                    snowflake_internal.remaking('pg_attrdef', oid, format(
                        'ALTER TABLE ONLY %s ALTER %I SET DEFAULT %s', rel, attname,
                        snowflake_internal.as_written(snowflake_internal.column_default(col))), NULL) AS c
    WHERE attgenerated = '';
    RETURN QUERY SELECT c.* FROM snowflake_internal.table_settings(rel), snowflake_internal.command(
        format('ALTER TABLE ONLY %s %s', rel, action)) AS c;
    RETURN QUERY SELECT * FROM snowflake_internal.attachments('pg_class', rel);
END $$;

CREATE FUNCTION snowflake_internal.record_of(target regclass) RETURNS jsonb
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN jsonb_agg(to_jsonb(c) || jsonb_build_object('table', rel::text))
           FROM snowflake_internal.table_tree(target) AS rel, snowflake_internal.furnishings(rel) AS c;
END $$;

-- The record, with a statement that takes back a change to the source.
CREATE FUNCTION snowflake_internal.with_reversal(given jsonb, statement text) RETURNS jsonb
LANGUAGE plpgsql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN coalesce(given, '[]') || jsonb_build_object('statement', statement);
END $$;

CREATE FUNCTION snowflake_internal.strip(m snowflake_internal.move, rel regclass) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM snowflake_internal.as_owner(m, head || 'NULL') FROM snowflake_internal.comments('pg_class', rel);
    PERFORM snowflake_internal.as_owner(m, format('ALTER TABLE ONLY %s %s', rel, reset))
    FROM (SELECT reset FROM snowflake_internal.table_settings(rel) UNION SELECT 'REPLICA IDENTITY DEFAULT') AS actions;
    PERFORM snowflake_internal.as_owner(m, format('ALTER TABLE ONLY %s ALTER %I DROP DEFAULT', rel, attname))
    FROM snowflake_internal.columns_of(rel) WHERE atthasdef AND attgenerated = '';
    PERFORM snowflake_internal.drop_structure(m, rel, s) FROM snowflake_internal.structures(rel) AS s
    WHERE NOT is_inherited ORDER BY kind = 'NOT NULL';
END $$;

-- Empties the target, and runs the record. A table that is not in it, such as one that has been
-- renamed, only loses our indexes. What can't be done is left undone, since an undo must get through.
CREATE FUNCTION snowflake_internal.give_back(m snowflake_internal.move) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    recorded CONSTANT text[] := ARRAY(
        SELECT rel::text FROM snowflake_internal.table_tree(m.target) AS rel
        WHERE m.given @> jsonb_build_array(jsonb_build_object('table', rel::text)));
    c snowflake_internal.command;
BEGIN
    PERFORM snowflake_internal.reset_privileges('pg_class', rel, m.path)
    FROM snowflake_internal.table_tree(m.target) AS rel;
    PERFORM snowflake_internal.as_owner(m, format('TRUNCATE %s', m.target));
    PERFORM snowflake_internal.strip(m, rel) FROM unnest(recorded::regclass[]) AS rel;
    PERFORM snowflake_internal.drop_structure(m, rel, s)
    FROM snowflake_internal.table_tree(m.target) AS rel, snowflake_internal.structures(rel) AS s
    WHERE starts_with(name, m.name || '_') AND NOT is_inherited AND snowflake_internal.is_index_like(s);

    FOR c IN SELECT found.* FROM jsonb_array_elements(m.given) AS entry,
                                 jsonb_populate_record(NULL::snowflake_internal.command, entry) AS found
             WHERE (entry ->> 'table' = ANY (recorded) OR NOT entry ? 'table') AND statement IS NOT NULL LOOP
        c.role := m.owner;
        BEGIN
            PERFORM snowflake_internal.run_command(c, m.path);
        EXCEPTION WHEN syntax_error_or_access_rule_violation OR data_exception OR feature_not_supported
                    OR invalid_schema_name THEN
            RAISE WARNING USING
                MESSAGE = format('the undo could not restore all that %s had', m.target),
                DETAIL = format('PostgreSQL reported: %s.', SQLERRM), HINT = c.statement;
        END;
    END LOOP;
END $$;
