-- What Citus does with a table. Its catalogs are named only in code that runs where it is installed.

CREATE FUNCTION snowflake_internal.has_citus() RETURNS boolean
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT EXISTS (SELECT FROM pg_extension WHERE extname = 'citus')
$$;

-- The tables whose rows Citus keeps. The kind is 'distributed', 'reference', or 'local' for one that
-- stays on the coordinator. It is 'linked' if that is only for a foreign key to a reference table.
CREATE FUNCTION snowflake_internal.citus_tables() RETURNS TABLE (rel regclass, kind text)
LANGUAGE plpgsql STABLE ROWS 10 SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF snowflake_internal.has_citus() THEN
        RETURN QUERY
        SELECT logicalrelid, CASE WHEN repmodel = 't' THEN 'reference'
                                  WHEN autoconverted THEN 'linked'
                                  WHEN partmethod = 'n' AND colocationid = 0 THEN 'local'
                                  ELSE 'distributed' END
        FROM pg_dist_partition;
    END IF;
END $$;

-- Null unless the table is distributed by a column. This waits for a lock on it.
CREATE FUNCTION snowflake_internal.distribution_column(rel regclass) RETURNS name
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF NOT snowflake_internal.has_citus() THEN
        RETURN NULL;
    END IF;
    RETURN column_to_column_name(rel, partkey) FROM pg_dist_partition WHERE logicalrelid = rel AND partkey IS NOT NULL;
END $$;

-- Citus leaves an empty table under the name, so work on that would miss every row.
CREATE FUNCTION snowflake_internal.require_no_citus(rel regclass, action text, hint text) RETURNS void
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF rel IN (SELECT managed.rel FROM snowflake_internal.citus_tables() AS managed) THEN
        RAISE feature_not_supported USING
            MESSAGE = format('cannot %s %s, because Citus manages it', action, rel), HINT = hint;
    END IF;
END $$;

-- What a table's constraints say of the columns that have a row's gene. See Holders in src/genes/diagnosis.rs.
CREATE FUNCTION snowflake_internal.gene_holders(rel oid,
    OUT gene smallint, OUT sure smallint[], OUT readers text[], OUT declared smallint[], OUT is_locked boolean)
AS 'MODULE_PATHNAME', 'gene_holders_wrapper' LANGUAGE c VOLATILE STRICT;
