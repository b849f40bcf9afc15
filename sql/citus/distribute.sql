-- Giving related tables their gene columns, and handing them to Citus, all in the caller's transaction.

-- A definition with one more column at the end of its nth list in parentheses.
CREATE FUNCTION snowflake_internal.with_column(definition text, nth integer, col name) RETURNS text
LANGUAGE sql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
    WITH tokens AS (
        SELECT token, place, sum(CASE token WHEN '(' THEN 1 WHEN ')' THEN -1 ELSE 0 END) OVER (ORDER BY place) AS depth
        FROM regexp_matches(definition, $re$"[^"]*"|'[^']*'|[()]|[^"'()]+$re$, 'g')
             WITH ORDINALITY AS found (match, place), unnest(match) AS token
    )
    SELECT string_agg(CASE place WHEN ending THEN format(', %I)', col) ELSE token END, '' ORDER BY place)
    FROM tokens, (SELECT place FROM tokens WHERE token = ')' AND depth = 0
                  ORDER BY place OFFSET nth - 1 LIMIT 1) AS nth_list (ending)
$$;

-- The statements that put back the comments on an index or a constraint that is made again.
CREATE FUNCTION snowflake_internal.restored_comments(index oid, key oid) RETURNS SETOF text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT format('COMMENT ON %s %s IS %L', CASE objoid WHEN key THEN 'CONSTRAINT' ELSE 'INDEX' END,
                  identity, description)
    FROM pg_description, pg_identify_object(classoid, objoid, 0)
    WHERE (classoid, objoid) IN (('pg_class'::regclass, index), ('pg_constraint'::regclass, key))
$$;

-- Each table is rewritten once, by a change of type, which fires no trigger and leaves no dead row.
-- Its keys are gone meanwhile, so each is built once too. The foreign keys come back last, since
-- Citus wants both their tables distributed, and emptying the old ones would follow them. One that
-- leads to a reference table needs all of this done over one connection to each node.
CREATE FUNCTION snowflake_internal.distribution_plan(
    tables regclass[], shared regclass[], holders snowflake_internal.holder[])
RETURNS SETOF text
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    WITH waiting AS MATERIALIZED (
        SELECT rel, place FROM unnest(tables) WITH ORDINALITY AS listed (rel, place)
        WHERE (rel, 'distributed') NOT IN (SELECT * FROM snowflake_internal.citus_tables())
    ), anchor AS (
        SELECT rel FROM unnest(tables) WITH ORDINALITY AS listed (rel, place)
        ORDER BY rel IN (SELECT rel FROM waiting), place LIMIT 1
    ), keys AS (
        SELECT key, conrelid::regclass AS rel, conname, is_inner, CASE WHEN has_gene OR NOT is_inner THEN definition
               ELSE snowflake_internal.with_column(snowflake_internal.with_column(definition, 1, own), 2, theirs)
               END AS definition
        FROM snowflake_internal.keys_to_distribute(tables, shared, holders) JOIN pg_constraint ON oid = key,
             pg_get_constraintdef(key) AS definition, snowflake_internal.gene_column(holders, rel) AS own,
             snowflake_internal.gene_column(holders, target) AS theirs
    ), indexes AS (
        SELECT index, rel, s.*,
               (s.kind, s.name, new_body, s.catalog, s.id, false)::snowflake_internal.structure AS extended
        FROM snowflake_internal.indexes_to_extend(tables, holders), snowflake_internal.structures(rel) AS s,
             snowflake_internal.with_column(s.body, 1, snowflake_internal.gene_column(holders, root)) AS new_body
        WHERE (s.catalog, s.id) = ('pg_class'::regclass, index)
    ), steps (step, place, part, statement) AS (
        SELECT 0, 0, 0, 'SET LOCAL citus.multi_shard_modify_mode = sequential'
        WHERE EXISTS (SELECT FROM keys WHERE NOT is_inner)
        UNION ALL
        SELECT 1, key::bigint, 0, format('ALTER TABLE %s DROP CONSTRAINT %I', rel, conname) FROM keys
        UNION ALL
        SELECT 2, id::bigint, 0, CASE kind WHEN 'CONSTRAINT' THEN format('ALTER TABLE %s DROP CONSTRAINT %I', rel, name)
                                           ELSE format('DROP INDEX %s', index) END
        FROM indexes
        UNION ALL
        SELECT 3, place, part, format(template, rel, format('%s.%s(%I)', home, reader, col), home)
        FROM waiting JOIN unnest(holders) USING (rel), snowflake_internal.home(), (VALUES
            (1, 'ALTER TABLE %s ADD gene integer'),
            (2, 'ALTER TABLE %s ALTER gene TYPE integer USING %s, ALTER gene SET NOT NULL, ADD CHECK (gene = %2$s)'),
            (3, 'ALTER TABLE %s ALTER gene SET DEFAULT %3$s.gene_default()')) AS parts (part, template)
        WHERE rank = 1 AND reader IS NOT NULL
        UNION ALL
        SELECT 4, id::bigint, part, statement FROM indexes, LATERAL (
            SELECT 1, snowflake_internal.structure_statement(extended, rel::text, name)
            UNION ALL SELECT 2, snowflake_internal.index_settings(index, index)
            UNION ALL SELECT 3, snowflake_internal.restored_comments(
                index, (SELECT oid FROM pg_constraint WHERE (conrelid, conindid) = (rel, index) AND contype <> 'f'))
        ) AS parts (part, statement)
        UNION ALL
        SELECT 5, 0, place, format('SELECT pg_catalog.create_reference_table(%L)', rel)
        FROM unnest(shared) WITH ORDINALITY AS listed (rel, place)
        UNION ALL
        SELECT 5, place, 0, format(
            'SELECT pg_catalog.create_distributed_table(%L, %L, colocate_with => %L)', waiting.rel,
            snowflake_internal.gene_column(holders, waiting.rel),
            CASE anchor.rel WHEN waiting.rel THEN 'default' ELSE anchor.rel::text END)
        FROM waiting, anchor
        UNION ALL
        SELECT 6, place, 0, format('SELECT pg_catalog.truncate_local_data_after_distributing_table(%L)', rel)
        FROM unnest(ARRAY(SELECT rel FROM waiting) || shared) WITH ORDINALITY AS listed (rel, place)
        UNION ALL
        SELECT 7, key::bigint, part, statement FROM keys, LATERAL (
            SELECT 1, format('ALTER TABLE %s ADD CONSTRAINT %I %s', rel, conname, definition)
            UNION ALL SELECT 2, snowflake_internal.restored_comments(NULL, key)
        ) AS parts (part, statement)
    )
    SELECT rtrim(statement) || ';' FROM steps WHERE statement IS NOT NULL ORDER BY step, place, part
$$;

-- The tables, and all that their foreign keys lead to.
CREATE FUNCTION snowflake_internal.with_referenced(tables regclass[]) RETURNS SETOF regclass
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    WITH RECURSIVE reached (rel) AS (
        SELECT unnest(tables)
        UNION
        SELECT target FROM reached, snowflake_internal.key_pairs(ARRAY[reached.rel])
    )
    TABLE reached
$$;

CREATE FUNCTION snowflake_internal.distribution_locks(tables regclass[]) RETURNS snowflake_internal.table_lock[]
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT ARRAY(SELECT snowflake_internal.lock_on(member, 'ACCESS EXCLUSIVE')
                 FROM snowflake_internal.with_referenced(tables) AS rel, snowflake_internal.table_tree(rel) AS member)
$$;

-- The rate is a cautious one. docs/reference/benchmarks.md has what was measured.
CREATE FUNCTION snowflake_internal.tell_of_outage(tables regclass[]) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    size CONSTANT numeric := sum(pg_total_relation_size(member))
                             FROM unnest(tables) AS rel, snowflake_internal.table_tree(rel) AS member;
BEGIN
    RAISE NOTICE USING
        MESSAGE = format('reads and writes of these tables are blocked until the transaction ends, for about %s s',
                         ceil(size / pg_size_bytes('10 MB')) + cardinality(tables)),
        DETAIL = format('Their %s are rewritten, indexed and sent to the workers. The estimate assumes 10 MB a second.',
                        pg_size_pretty(size));
END $$;

CREATE FUNCTION snowflake_internal.require_distributable(tables regclass[]) RETURNS snowflake_internal.holder[]
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    holders snowflake_internal.holder[];
    shared regclass[];
BEGIN
    PERFORM snowflake_internal.require_own_table(rel) FROM unnest(tables) AS rel;
    -- Whoever is changing one of the tables is waited for.
    PERFORM pg_relation_size(rel) FROM snowflake_internal.with_referenced(tables) AS rel;
    holders := snowflake_internal.find_holders(tables);
    shared := snowflake_internal.tables_to_share(tables);
    PERFORM snowflake_internal.require_own_table(rel), snowflake_internal.require_not_moving(rel)
    FROM unnest(tables || shared) AS rel;
    PERFORM snowflake_internal.heed(ARRAY(
        SELECT snowflake_internal.undistributable_tables(tables, shared, holders)
        UNION ALL SELECT snowflake_internal.undistributable_indexes(tables, holders)
        UNION ALL SELECT snowflake_internal.undistributable_keys(tables, shared, holders)));
    RETURN holders;
END $$;

-- Citus's notices would advise the steps that come next anyway.
CREATE FUNCTION snowflake_internal.run_quietly(statements text[], path text) RETURNS void
LANGUAGE sql SET search_path = pg_catalog, pg_temp SET client_min_messages = warning AS $$
    SELECT snowflake_internal.execute_with_path(statement, path) FROM unnest(statements) AS statement
$$;

CREATE FUNCTION snowflake_internal.gene_distribute(tables regclass[], dry_run boolean, path text) RETURNS SETOF text
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET standard_conforming_strings = on AS $$
DECLARE
    listed CONSTANT regclass[] := ARRAY(
        SELECT rel FROM unnest(tables) WITH ORDINALITY AS given (rel, place) GROUP BY rel ORDER BY min(place));
    holders snowflake_internal.holder[];
    shared regclass[];
    plan text[];
BEGIN
    IF num_nulls(tables, dry_run) > 0 OR array_position(listed, NULL) IS NOT NULL THEN
        RAISE null_value_not_allowed USING MESSAGE = 'arguments of gene_distribute() must not be or contain null';
    ELSIF NOT dry_run THEN
        IF NOT snowflake_internal.has_citus() THEN
            RAISE object_not_in_prerequisite_state USING
                MESSAGE = 'gene_distribute() needs the extension citus', HINT = 'Only a dry run works without it.';
        END IF;
        PERFORM snowflake_internal.require_fresh_snapshots('gene_distribute');
        -- A refusal should hold nobody up, but only what we see under the locks is final. SF001 gives
        -- back the locks that looking has taken, so that we upgrade none.
        BEGIN
            PERFORM snowflake_internal.require_distributable(listed);
            RAISE SQLSTATE 'SF001';
        EXCEPTION WHEN SQLSTATE 'SF001' THEN
            NULL;
        END;
        PERFORM snowflake_internal.lock_patiently(
            'distribute', format('SELECT snowflake_internal.distribution_locks(%L)', listed::oid[]), listed, path);
    END IF;
    holders := snowflake_internal.require_distributable(listed);
    shared := snowflake_internal.tables_to_share(listed);
    plan := ARRAY(SELECT snowflake_internal.distribution_plan(listed, shared, holders));
    PERFORM snowflake_internal.tell_of_outage(listed || shared) WHERE cardinality(plan) > 0;
    PERFORM snowflake_internal.run_quietly(plan, path) WHERE NOT dry_run;
    RETURN QUERY SELECT unnest(plan);
END $$;

CREATE FUNCTION gene_distribute(tables regclass[], dry_run boolean DEFAULT true) RETURNS SETOF text
AS 'MODULE_PATHNAME', 'enter_wrapper' LANGUAGE c;
COMMENT ON FUNCTION gene_distribute(regclass[], boolean)
IS 'the statements that distribute related tables by gene with Citus; runs them unless dry_run';
