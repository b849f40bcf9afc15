-- Names the stored polls that may now be refused: those that use a horizon with a foreign table,
-- or with IDs of the other kind alone. The catalogs know nothing of a body that is a string.
DO $$
DECLARE
    poll text;
BEGIN
    FOR poll IN
        WITH horizons (horizon, kind) AS (
            VALUES (snowflake_internal.our_function('snowflake_horizon', '{}'), 'plain'),
                   (snowflake_internal.our_function('gene_horizon', '{}'), 'gene')
        ), callers AS (
            SELECT classid, objid, array_agg(kind) AS kinds
            FROM horizons
            JOIN pg_catalog.pg_depend ON (refclassid, refobjid) = ('pg_catalog.pg_proc'::regclass, horizon)
            GROUP BY classid, objid
        )
        SELECT pg_catalog.pg_describe_object(classid, objid, 0)
        FROM callers
        JOIN pg_catalog.pg_depend USING (classid, objid)
        JOIN pg_catalog.pg_class ON (refclassid, refobjid) = ('pg_catalog.pg_class'::regclass, oid)
        LEFT JOIN snowflake_internal.id_columns() AS ids
            ON (ids.rel, ids.num) = (refobjid, refobjsubid) AND ids.kind <> 'uuid'
        GROUP BY classid, objid
        HAVING bool_or(relkind = 'f') OR NOT bool_or(ids.kind = ANY (kinds))
        ORDER BY 1
    LOOP
        RAISE WARNING '% may use a horizon that does not cover its rows, which is now an error', poll
        USING HINT = 'Use snowflake_horizon() for plain IDs and gene_horizon() for gene IDs, '
                     'on the server that stores the rows.';
    END LOOP;
END $$;
