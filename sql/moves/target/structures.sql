-- Giving a table the constraints, indexes, statistics objects and settings of its model.

-- Two indexes in a schema can't share a name, and nor can two statistics objects. Until the
-- switch, the counterpart of each has this one. Version 1 made it from the name without its schema.
CREATE FUNCTION snowflake_internal.counterpart(m snowflake_internal.move, name text) RETURNS name
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN m.name || '_' || left(encode(sha256(convert_to(name, getdatabaseencoding())), 'hex'), 12);
END $$;

-- The statement that gives a table a structure like this one. Without a name, PostgreSQL chooses one.
CREATE FUNCTION snowflake_internal.structure_statement(model snowflake_internal.structure, rel text, name name)
RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET standard_conforming_strings = on AS $$
DECLARE
    named CONSTANT text := 'CONSTRAINT ' || quote_ident(name);
BEGIN
    RETURN CASE
        WHEN model.kind = 'NOT NULL' AND name IS NULL THEN format(
            'ALTER TABLE %s ALTER %s SET NOT NULL', rel, model.body)
        WHEN model.kind = 'NOT NULL' THEN format('ALTER TABLE %s ADD %s NOT NULL %s', rel, named, model.body)
        WHEN model.kind ~ 'INDEX' THEN format(
            'CREATE %s %s ON %s USING %s', model.kind, quote_ident(name), rel, model.body)
        WHEN model.kind = 'STATISTICS' THEN (
            SELECT format('CREATE STATISTICS %1$s.%2$I %3$s FROM %4$s; ALTER STATISTICS %1$s.%2$I SET STATISTICS %5$s',
                          stxnamespace::regnamespace, name, model.body, rel, coalesce(stxstattarget, -1))
            FROM pg_statistic_ext WHERE oid = model.id)
        -- The definition of a key leaves out the options of its index.
        WHEN model.body ~ '^(PRIMARY|UNIQUE)' THEN (
            SELECT format(
                'ALTER TABLE %s ADD %s %s %s%s', rel, named, left(model.body, length(model.body) - length(timing)),
                          'WITH ' || snowflake_internal.option_list(reloptions), timing)
            FROM pg_class, concat(substring(model.body, ' DEFERRABLE[A-Z ]*$')) AS timing WHERE oid = model.id)
        ELSE format('ALTER TABLE %s ADD %s %s', rel, named, model.body) END;
END $$;

-- A statistics object may belong to another role than its table.
CREATE FUNCTION snowflake_internal.drop_structure(
    m snowflake_internal.move, rel regclass, s snowflake_internal.structure) RETURNS void
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT snowflake_internal.run_under(snowflake_internal.command(CASE
        WHEN s.kind = 'NOT NULL' THEN format('ALTER TABLE %s ALTER %s DROP NOT NULL', rel, s.body)
        WHEN s.kind = 'STATISTICS' THEN format('DROP STATISTICS %s', (pg_identify_object(s.catalog, s.id, 0)).identity)
        WHEN s.kind ~ 'INDEX' THEN format('DROP INDEX %s', s.id::regclass)
        ELSE format('ALTER TABLE %s DROP CONSTRAINT %I', rel, s.name) END,
        CASE WHEN s.kind <> 'STATISTICS' THEN m.owner END), m.path)
$$;

-- The statements that give an index the settings of this one that its definition doesn't tell.
CREATE FUNCTION snowflake_internal.index_settings(model oid, index oid) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN string_agg(statement, '; ')
    FROM pg_index AS theirs JOIN pg_class AS stored ON stored.oid = model,
         pg_index AS ours JOIN pg_class AS made ON made.oid = index,
         concat('ALTER TABLE ', ours.indrelid::regclass) AS alter_table,
         LATERAL (
            SELECT format('ALTER INDEX %s SET TABLESPACE %I', index::regclass, spcname)
            FROM pg_tablespace WHERE oid = stored.reltablespace
            UNION ALL
            SELECT format('ALTER INDEX %s ALTER %s SET STATISTICS %s', index::regclass, attnum, attstattarget)
            FROM pg_attribute WHERE attrelid = model AND attstattarget >= 0 AND theirs.indkey[attnum - 1] = 0
            UNION ALL
            SELECT format('%s CLUSTER ON %I', alter_table, made.relname)
            WHERE theirs.indisclustered AND made.relkind = 'i'
            UNION ALL
            SELECT format('%s REPLICA IDENTITY USING INDEX %I', alter_table, made.relname)
            WHERE theirs.indisreplident
         ) AS statements (statement)
    WHERE theirs.indexrelid = model AND ours.indexrelid = index;
END $$;

-- Gives a table one structure of its model's. ALTER TABLE would read a structure anew from its text
-- if it changed the type of one of its columns, and would leave any other as it is. So do we.
CREATE FUNCTION snowflake_internal.add_structure(
    m snowflake_internal.move, rel regclass, model snowflake_internal.structure, name name)
RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    c snowflake_internal.command;
    detail text;
BEGIN
    IF NOT EXISTS (
        SELECT FROM pg_depend JOIN pg_attribute AS theirs ON (attrelid, attnum) = (refobjid, refobjsubid)
        JOIN pg_attribute AS ours ON (ours.attrelid, ours.attname) = (rel, theirs.attname)
        WHERE (classid, objid, refclassid) = (model.catalog, model.id, 'pg_class'::regclass)
          AND (ours.atttypid, ours.atttypmod) <> (theirs.atttypid, theirs.atttypmod)
    ) THEN
        model.body := snowflake_internal.as_written(model.body);
    END IF;
    c := snowflake_internal.command(snowflake_internal.structure_statement(model, rel::text, name), m.owner);
    IF model.kind <> 'NOT NULL' THEN
        c := snowflake_internal.remaking('pg_class', rel, c.statement, m.owner);
        c.calls := ARRAY(SELECT unnest(c.calls || snowflake_internal.calls_of(model.catalog, model.id)) ORDER BY 1);
        c.subject := pg_describe_object(model.catalog, model.id, 0);
    END IF;
    PERFORM snowflake_internal.run_command(c, m.path);
EXCEPTION WHEN feature_not_supported OR syntax_error_or_access_rule_violation THEN
    GET STACKED DIAGNOSTICS detail = PG_EXCEPTION_DETAIL;
    RAISE USING ERRCODE = SQLSTATE,
        MESSAGE = format('cannot move %s, because the target can''t have its %s',
                         m.source, coalesce(quote_ident(model.name), model.kind)),
        DETAIL = rtrim(format('PostgreSQL reported: %s. %s', SQLERRM, detail));
END $$;

-- Gives a table the constraints of those kinds that it lacks. A CHECK that it has under the same name
-- stays as it is. A partition gets them after its parent.
CREATE FUNCTION snowflake_internal.copy_checks(
    m snowflake_internal.move, model regclass, rel regclass, is_twin boolean, kinds text[])
RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    present CONSTANT snowflake_internal.structure[] := ARRAY(SELECT snowflake_internal.structures(rel));
    wanted snowflake_internal.structure;
    own snowflake_internal.structure;
BEGIN
    FOR wanted IN SELECT * FROM snowflake_internal.structures(model) WHERE kind = ANY (kinds) LOOP
        SELECT * INTO own FROM unnest(present)
        WHERE CASE wanted.kind WHEN 'NOT NULL' THEN (kind, body) = (wanted.kind, wanted.body)
                               ELSE kind ~ 'CHECK' AND name = wanted.name END;
        IF NOT FOUND THEN
            -- An heir's NOT NULL is named after the heir, if its model's was named after the model.
            PERFORM snowflake_internal.add_structure(m, rel, wanted, CASE
                WHEN is_twin OR wanted.kind <> 'NOT NULL' OR NOT starts_with(wanted.name, relname || '_')
                THEN wanted.name END)
            FROM pg_class WHERE oid = model;
        ELSIF own.name <> wanted.name AND is_twin THEN
            -- A constraint that is inherited can't be renamed.
            PERFORM snowflake_internal.as_owner(m, concat(
                'ALTER TABLE ' || parent || ' DETACH PARTITION ' || rel || '; ',
                format('ALTER TABLE %s RENAME CONSTRAINT %I TO %I; ', rel, own.name, wanted.name),
                'ALTER TABLE ' || parent || ' ATTACH PARTITION ' || rel || ' ' || definition))
            FROM snowflake_internal.shard_of(rel)
            LEFT JOIN snowflake_internal.read_bounds(ARRAY[rel::oid]) AS bound ON true;
        END IF;
    END LOOP;
END $$;

CREATE FUNCTION snowflake_internal.is_index_like(s snowflake_internal.structure) RETURNS boolean
LANGUAGE plpgsql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN s.kind IN ('CONSTRAINT', 'INDEX', 'UNIQUE INDEX', 'STATISTICS');
END $$;

-- Gives a table the indexes and statistics objects of its model. A partition gets them before its
-- parent, which then takes over those that match. So each keeps the settings of its own model.
--
-- A primary key of the table's own prevails. Another index that it has already is replaced: where a
-- column is wider, the two read alike only once both are on that table.
CREATE FUNCTION snowflake_internal.copy_indexes(
    m snowflake_internal.move, model regclass, rel regclass, is_twin boolean)
RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    present CONSTANT snowflake_internal.structure[] :=
        ARRAY(SELECT s FROM snowflake_internal.structures(rel) AS s WHERE snowflake_internal.is_index_like(s));
    known oid[] := ARRAY(SELECT id FROM unnest(present));
    wanted snowflake_internal.structure;
    made snowflake_internal.structure;
BEGIN
    FOR wanted IN SELECT * FROM snowflake_internal.structures(model) AS s
                  WHERE snowflake_internal.is_index_like(s) ORDER BY NOT is_inherited, id LOOP
        CONTINUE WHEN EXISTS (
            SELECT FROM unnest(present) WHERE is_inherited AND (kind, body) = (wanted.kind, wanted.body)
                                           OR body ~ '^PRIMARY' AND wanted.body ~ '^PRIMARY');
        PERFORM snowflake_internal.add_structure(m, rel, wanted, CASE WHEN is_twin
            THEN snowflake_internal.counterpart(m, (pg_identify_object(wanted.catalog, wanted.id, 0)).identity) END);
        SELECT * INTO STRICT made FROM snowflake_internal.structures(rel)
        WHERE kind = wanted.kind AND id <> ALL (known);
        known := known || made.id;
        PERFORM snowflake_internal.drop_structure(m, rel, spare) FROM unnest(present) AS spare
        WHERE (kind, body) = (made.kind, made.body) AND id IN (
            SELECT id FROM snowflake_internal.structures(rel) WHERE NOT is_inherited);

        PERFORM snowflake_internal.execute_with_path(format(
            'ALTER STATISTICS %s OWNER TO %s', (pg_identify_object(tableoid, made.id, 0)).identity,
            stxowner::regrole), m.path)
        FROM pg_statistic_ext WHERE (tableoid, oid) = (wanted.catalog, wanted.id);
        -- If the model has no partitions, the table's all take after it.
        PERFORM snowflake_internal.as_owner(m, snowflake_internal.index_settings(wanted.id, index))
        FROM (SELECT made.id UNION SELECT relid FROM pg_partition_tree(made.id), pg_class
                                   WHERE (oid, relkind) = (wanted.id, 'i')) AS indexes (index)
        WHERE wanted.kind <> 'STATISTICS';
    END LOOP;
END $$;

-- The table's own settings prevail.
CREATE FUNCTION snowflake_internal.copy_settings(m snowflake_internal.move, model regclass, rel regclass) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM snowflake_internal.as_owner(
        m, string_agg(format('ALTER TABLE ONLY %s %s', rel, action), '; ' ORDER BY turn))
    FROM unnest(ARRAY[model, rel]) WITH ORDINALITY AS givers (giver, turn), snowflake_internal.table_settings(giver)
    WHERE NOT needs_storage OR (SELECT relkind <> 'p' FROM pg_class WHERE oid = rel);
END $$;

-- Gives those tables of the target all that their models have. The indexes that the target only
-- repeats go first, as a table can't have two primary keys.
CREATE FUNCTION snowflake_internal.furnish(m snowflake_internal.move, rels oid[]) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    pair record;
BEGIN
    FOR pair IN SELECT * FROM snowflake_internal.move_pairs(m) WHERE rel = ANY (rels) AND kinship <> 'part' LOOP
        PERFORM snowflake_internal.copy_checks(m, pair.model, pair.rel, pair.kinship = 'twin', '{NOT NULL,CHECK}');
        PERFORM snowflake_internal.drop_structure(m, pair.rel, s) FROM snowflake_internal.structures(pair.rel) AS s
        WHERE snowflake_internal.is_index_like(s) AND NOT is_inherited
          AND (kind, body) IN (SELECT kind, body FROM snowflake_internal.structures(pair.model));
    END LOOP;
    FOR pair IN SELECT * FROM snowflake_internal.move_pairs(m) WITH ORDINALITY
        WHERE rel = ANY (rels) ORDER BY ordinality DESC LOOP
        PERFORM snowflake_internal.copy_indexes(m, pair.model, pair.rel, pair.kinship = 'twin')
        WHERE pair.kinship <> 'part';
    END LOOP;
    PERFORM snowflake_internal.copy_settings(m, model, rel) FROM snowflake_internal.move_pairs(m)
    WHERE rel = ANY (rels);
END $$;
