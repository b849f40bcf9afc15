-- The statements that make one calendar partition.
--
-- A partition is made as a table of its own and then attached, because ATTACH lets
-- readers and writers of the parent go on, and CREATE TABLE ... PARTITION OF does not.

-- The tables that a new partition consists of, from the top down, each as the one that it
-- is modeled on. Those are the latest partition and, as far as that is partitioned by
-- gene, the tables below it. Each table's name ends with its suffix.
CREATE FUNCTION snowflake_internal.partition_models(latest regclass)
RETURNS TABLE (model regclass, is_by_gene boolean, suffix text, parent_suffix text, bound text)
LANGUAGE sql STABLE ROWS 10 SET search_path = pg_catalog, pg_temp SET jit = off AS $$
    WITH RECURSIVE by_gene AS MATERIALIZED (SELECT rel FROM snowflake_internal.gene_partition_keys()),
    tree (model, remainders, suffix, parent_suffix, bound) AS (
        SELECT latest, '{}'::integer[], '' COLLATE "C", NULL COLLATE "C", NULL COLLATE "C"
        UNION ALL
        SELECT child, remainders || remainder, suffix || '_' || remainder, suffix, definition
        FROM tree, snowflake_internal.partition_bounds(model)
        WHERE model IN (TABLE by_gene)
    )
    SELECT model, (model IN (TABLE by_gene)) IS TRUE, suffix, parent_suffix, bound
    FROM tree ORDER BY remainders
$$;

-- The ALTER TABLE actions that give a new table what the planner needs to prune it as it
-- does the model: the model's own CHECKs with gene_matches(), and NOT NULL on their columns.
CREATE FUNCTION snowflake_internal.gene_check_actions(model regclass, path text) RETURNS text[]
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    WITH checks AS (
        SELECT oid, conname, conkey, coninhcount FROM pg_constraint
        WHERE conrelid = model AND contype = 'c' AND snowflake_internal.our_function('gene_matches', '{int8,int8}')
              IN (SELECT function FROM snowflake_internal.expression_parts(conbin))
    )
    SELECT ARRAY(
        SELECT format('ADD CONSTRAINT %I %s', conname, regexp_replace(
                   snowflake_internal.definition('pg_get_constraintdef', oid, path), ' NOT VALID$', ''))
        FROM checks WHERE coninhcount = 0 ORDER BY conname
    ) || ARRAY(
        SELECT format('ALTER COLUMN %I SET NOT NULL', attname) FROM pg_attribute
        WHERE attrelid = model AND attnotnull AND attnum IN (SELECT unnest(conkey) FROM checks)
          AND attname NOT IN (SELECT attname FROM pg_inherits JOIN pg_attribute ON attrelid = inhparent
                              WHERE inhrelid = model AND attnotnull)
        ORDER BY attnum)
$$;

-- The actions that give a new table the gene_default() that the model has and its parent lacks.
CREATE FUNCTION snowflake_internal.gene_default_actions(model regclass) RETURNS text[]
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    WITH defaults AS NOT MATERIALIZED (
        SELECT adrelid, attname
        FROM pg_attrdef JOIN pg_attribute ON (attrelid, attnum) = (adrelid, adnum)
        WHERE snowflake_internal.our_function('gene_default', '{}')
              = (SELECT function FROM snowflake_internal.expression_parts(adbin) WHERE is_whole)
    )
    SELECT ARRAY(
        SELECT format('ALTER COLUMN %I SET DEFAULT %s.gene_default()', attname, snowflake_internal.home())
        FROM defaults
        WHERE adrelid = model AND attname NOT IN (
            SELECT attname FROM defaults JOIN pg_inherits ON inhparent = adrelid WHERE inhrelid = model)
        ORDER BY attname)
$$;

-- The actions for what a partition does not inherit. Row security without a policy shuts
-- out those who would go around the parent's policies by naming the partition.
CREATE FUNCTION snowflake_internal.likeness_actions(parent regclass) RETURNS text[]
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT array_remove(ARRAY[
        CASE WHEN relrowsecurity THEN 'ENABLE ROW LEVEL SECURITY' END,
        CASE WHEN relforcerowsecurity THEN 'FORCE ROW LEVEL SECURITY' END,
        CASE WHEN pg_get_userbyid(relowner) <> current_user
             THEN format('OWNER TO %s', relowner::regrole) END
    ], NULL)
    FROM pg_class WHERE oid = parent
$$;

-- The name of a new partition: the parent's, shortened to leave room for the suffixes,
-- with a number if that is needed to keep clear of other objects and of the given names.
CREATE FUNCTION snowflake_internal.free_name(parent regclass, period text, suffixes text[], given text[])
RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    longest CONSTANT text := suffix FROM unnest(suffixes) AS suffix ORDER BY length(suffix) DESC LIMIT 1;
    schema oid;
    stem text;
    number integer;
BEGIN
    SELECT relnamespace, relname INTO schema, stem FROM pg_class WHERE oid = parent;
    LOOP
        stem := snowflake_internal.shortened(stem, concat(number, period, longest));
        EXIT WHEN concat(stem, number, period) <> ALL (given) AND NOT EXISTS (
            SELECT FROM unnest(suffixes) AS suffix,
                        CAST(concat(stem, number, period, suffix) AS name) AS wanted
            WHERE (SELECT true FROM pg_class WHERE (relname, relnamespace) = (wanted, schema))
               OR (SELECT true FROM pg_type WHERE (typname, typnamespace) = (wanted, schema)));
        number := coalesce(number, 0) + 1;
    END LOOP;
    RETURN concat(stem, number, period);
END $$;

-- The statements that make a partition of this name for these IDs.
CREATE FUNCTION snowflake_internal.creation_statements(
    parent regclass, latest regclass, name text, ids numrange, is_uuid boolean, path text)
RETURNS SETOF text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    parent_name CONSTANT text := snowflake_internal.qualified_name(parent);
    home record;
    part record;
    actions text[];
BEGIN
    SELECT relnamespace::regnamespace AS schema,
           (SELECT format(' TABLESPACE %I', spcname) FROM pg_tablespace
            WHERE oid = reltablespace) AS tablespace,
           (SELECT format(' USING %I', amname) FROM pg_am WHERE oid = relam) AS method
    INTO home FROM pg_class WHERE oid = parent;

    FOR part IN SELECT * FROM snowflake_internal.partition_models(latest) LOOP
        RETURN NEXT concat(
            format('CREATE TABLE %s.%I ', home.schema, name || part.suffix),
            CASE WHEN part.parent_suffix IS NULL
                THEN format('(LIKE %s INCLUDING DEFAULTS INCLUDING CONSTRAINTS INCLUDING GENERATED '
                            'INCLUDING STORAGE INCLUDING COMPRESSION)', parent_name)
                ELSE format('PARTITION OF %s.%I %s',
                            home.schema, name || part.parent_suffix, part.bound) END,
            CASE WHEN part.is_by_gene THEN
                ' PARTITION BY ' || snowflake_internal.definition('pg_get_partkeydef', part.model, path)
            END,
            home.method, home.tablespace, ';');
        actions := snowflake_internal.gene_check_actions(part.model, path)
                   || snowflake_internal.gene_default_actions(part.model)
                   || snowflake_internal.likeness_actions(parent);
        IF cardinality(actions) > 0 THEN
            RETURN NEXT format('ALTER TABLE %s.%I %s;', home.schema, name || part.suffix,
                               array_to_string(actions, ', '));
        END IF;
    END LOOP;
    -- From the bottom up, so that an index of a partitioned table takes over those below it.
    FOR part IN SELECT * FROM snowflake_internal.partition_models(latest) WITH ORDINALITY
                ORDER BY is_by_gene, CASE WHEN is_by_gene THEN -ordinality ELSE ordinality END
    LOOP
        RETURN QUERY SELECT snowflake_internal.index_statements(
            parent, part.model, home.schema, name || part.suffix, NOT part.is_by_gene, path);
    END LOOP;
    RETURN NEXT format(
        'ALTER TABLE %s ATTACH PARTITION %s.%I FOR VALUES FROM (%L) TO (%s);',
        parent_name, home.schema, name, snowflake_internal.id_text(lower(ids), is_uuid),
        coalesce(quote_literal(snowflake_internal.id_text(upper(ids), is_uuid)), 'MAXVALUE'));
END $$;
