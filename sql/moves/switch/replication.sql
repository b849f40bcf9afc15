-- Moves under logical replication.
--
-- A subscriber finds its tables by name. So it sees each change once, as long as only the table that
-- has the source's name is published, and no partition's name comes or goes in what is sent. A
-- publication's entry for a table is a dependent like any other, and moves over in the transaction
-- of the switch. A published schema needs nothing, since the twins swap their schemas too.

-- Locks every table that a publication could have, without making the application lose a deadlock.
-- A writer that was open while a publication is replaced would lose its rows at the subscriber.
CREATE FUNCTION snowflake_internal.lock_all_tables_in_share_mode() RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM snowflake_internal.lock_patiently('replace a publication', $query$
        SELECT ARRAY(SELECT snowflake_internal.lock_on(oid, 'SHARE') FROM pg_class
                     WHERE oid >= 16384 AND relkind IN ('r', 'p') AND relpersistence = 'p' ORDER BY oid)$query$,
        '{}', 'pg_catalog, pg_temp');
END $$;

-- The statements that replace a publication by one of the same name and options.
CREATE FUNCTION snowflake_internal.republication(pub pg_catalog.pg_publication, contents text) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT concat_ws(E'\n', 'BEGIN;', 'SELECT snowflake_internal.lock_all_tables_in_share_mode();',
        format('DROP PUBLICATION %I;', pub.pubname),
        format('CREATE PUBLICATION %I FOR %s WITH (publish = %L, publish_via_partition_root = %s%s);',
               pub.pubname, contents,
               concat_ws(', ', CASE WHEN pub.pubinsert THEN 'insert' END, CASE WHEN pub.pubupdate THEN 'update' END,
                         CASE WHEN pub.pubdelete THEN 'delete' END, CASE WHEN pub.pubtruncate THEN 'truncate' END),
               pub.pubviaroot::text,
               CASE WHEN to_jsonb(pub) ->> 'pubgencols' = 's' THEN ', publish_generated_columns = stored' END),
        format('ALTER PUBLICATION %I OWNER TO %s;', pub.pubname, pub.pubowner::regrole),
        format('COMMENT ON PUBLICATION %I IS ', pub.pubname) || quote_literal(
            obj_description(pub.oid, 'pg_publication')) || ';',
        'COMMIT;')
$$;

CREATE FUNCTION snowflake_internal.way_from_all_tables(pub pg_catalog.pg_publication, target regclass) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT format(
        E'As a superuser, make it a publication of the same schemas. This locks every table IN SHARE MODE for a '
        'moment:\n%s\nWhen the move has been finished, this takes that back:\n%s',
        snowflake_internal.republication(
            pub, 'TABLES IN SCHEMA ' || string_agg(DISTINCT relnamespace::regnamespace::text, ', ')),
        snowflake_internal.republication(pub, 'ALL TABLES'))
    FROM pg_class
    WHERE oid >= 16384 AND relkind IN ('r', 'p') AND relpersistence = 'p'
      AND relnamespace::regnamespace::text !~ '^snowflake_move_[0-9]+$'
      AND oid NOT IN (SELECT snowflake_internal.table_tree(target))
$$;

-- The target is null if we are yet to make it.
CREATE FUNCTION snowflake_internal.replication_obstacles(
    source regclass, target regclass, orphans oid[], changes_partitions boolean, changes_types boolean)
RETURNS SETOF snowflake_internal.obstacle
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    lineage CONSTANT oid[] := snowflake_internal.lineage(source);
    staying CONSTANT oid[] := ARRAY(SELECT unnest(lineage) EXCEPT SELECT unnest(orphans));
BEGIN
    RETURN QUERY
    SELECT format('publication %I', pubname), found.* FROM snowflake_internal.publications_of(lineage) AS pub, LATERAL (
        SELECT format('Publication %I is FOR ALL TABLES, and so would send the copy of %s too.', pubname, source),
               snowflake_internal.way_from_all_tables(pub, target)
        WHERE puballtables
        UNION ALL
        SELECT format('Publication %I sends the rows of %s under the names of its partitions, which would change.',
                      pubname, source),
               format('Publish the parent, and run ALTER PUBLICATION %I SET (publish_via_partition_root = true). Each '
                      'subscriber must then refresh its subscription '
                      'WITH (copy_data = false), while writes are stopped.', pubname)
        WHERE changes_partitions
          AND NOT (pubviaroot AND pub.oid IN (SELECT oid FROM snowflake_internal.publications_of(staying)))
    ) AS found;

    RETURN QUERY
    SELECT target::text, format('The target %s is in publication %I.', target, pubname),
           'Put the target and its partitions in a schema that is not published, and in no publication.'
    FROM snowflake_internal.publications_of(ARRAY(SELECT snowflake_internal.table_tree(target)::oid))
    WHERE NOT puballtables AND target IS NOT NULL;

    -- Such a partition would stay in its schema, and be sent the mirrored changes.
    RETURN QUERY
    SELECT orphan.oid::regclass::text,
           format('Partition %s is in another schema than %s, and that schema is published.',
                  orphan.oid::regclass, source), NULL
    FROM pg_class AS orphan, pg_class AS root
    WHERE orphan.oid = ANY (orphans) AND root.oid = source AND orphan.relnamespace <> root.relnamespace
      AND source <> ALL (orphans) AND target IS NOT NULL AND (SELECT relname !~ '^snowflake_move_'
                                                              FROM pg_class WHERE oid = target)
      AND orphan.relnamespace IN (SELECT pnnspid FROM pg_publication_namespace);

    RETURN QUERY
    SELECT format('subscription %I', subname), found.*
    FROM pg_subscription_rel, LATERAL (SELECT subname, subbinary FROM pg_subscription
                                       WHERE oid = srsubid) AS own, LATERAL (
        SELECT format(
            'Subscription %I fills partition %s by its name, which would change.', subname, srrelid::regclass),
               'Have the publisher send its rows with publish_via_partition_root.'
        WHERE srrelid = ANY (orphans)
        UNION ALL
        SELECT format('Subscription %I has not finished its first copy of %s.', subname, srrelid::regclass),
               'Call again when pg_subscription_rel shows the table as ready.'
        WHERE srsubstate <> 'r'
        UNION ALL
        SELECT format('Subscription %I is binary, and would stop while the types of %s differ from the publisher''s.',
                      subname, srrelid::regclass),
               format('Run ALTER SUBSCRIPTION %I SET (binary = false), and take that '
                      'back when both sides have changed.', subname)
        WHERE subbinary AND changes_types
    ) AS found
    WHERE srrelid = ANY (lineage);
END $$;

-- A subscriber finds a row by its old key, and a filter or a list of columns must suit the new one.
CREATE FUNCTION snowflake_internal.identity_obstacles(m snowflake_internal.move)
RETURNS SETOF snowflake_internal.obstacle
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY
    SELECT m.target::text, format(
        'The primary key of %s is no replica identity for publication %I.', m.target, pubname),
           'It must have the columns of the old key, and only columns that the publication sends.'
    FROM snowflake_internal.publications_of(snowflake_internal.lineage(m.source)) AS pub,
         snowflake_internal.unique_keys(m.target) AS ours
    JOIN pg_index ON indexrelid = ours.index
    WHERE indisprimary AND (pubupdate OR pubdelete) AND (NOT ours.key @> m.key OR EXISTS (
        SELECT FROM pg_publication_rel, snowflake_internal.columns_of(m.source)
        WHERE (prpubid, prrelid) = (pub.oid, m.source) AND attname = ANY (ours.key) AND attnum <> ALL (prattrs)))
      AND ours.key NOT IN (SELECT key FROM snowflake_internal.unique_keys(m.source));
END $$;

-- See src/pg/commands/handover.rs.
CREATE FUNCTION snowflake_internal.replace_subscribed_table(subscription oid, old regclass, new regclass) RETURNS void
AS 'MODULE_PATHNAME', 'replace_subscribed_table_wrapper' LANGUAGE c VOLATILE STRICT;

CREATE FUNCTION snowflake_internal.hand_over_subscriptions(m snowflake_internal.move) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM snowflake_internal.replace_subscribed_table(srsubid, model, rel)
    FROM pg_subscription_rel JOIN snowflake_internal.move_pairs(m) ON model = srrelid WHERE kinship = 'twin';
END $$;
