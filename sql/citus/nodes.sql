-- Asking the other nodes of a Citus cluster for their rows of snowflake_internal.health.

-- Whether two servers can make the same ID. Two databases of one server share its
-- generator, and a standby makes no IDs beside its own primary.
CREATE FUNCTION snowflake_internal.can_collide(a snowflake_internal.health, b snowflake_internal.health)
RETURNS boolean
LANGUAGE sql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT a.first_worker_id::bigint < b.first_worker_id::bigint + b.worker_count
       AND b.first_worker_id::bigint < a.first_worker_id::bigint + a.worker_count
       AND (a.incarnation = b.incarnation) IS NOT TRUE
       AND (a.system_identifier = b.system_identifier AND (a.in_recovery OR b.in_recovery))
           IS NOT TRUE
$$;

-- The other primary nodes, if this is a cluster.
CREATE FUNCTION snowflake_internal.citus_nodes() RETURNS TABLE (host text, port integer)
LANGUAGE plpgsql STABLE ROWS 10 SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF snowflake_internal.has_citus() THEN
        RETURN QUERY
        SELECT nodename, nodeport FROM pg_dist_node
        WHERE isactive AND noderole = 'primary' AND groupid <> (TABLE pg_dist_local_group)
        ORDER BY 1, 2;
    END IF;
END $$;

-- An answer may have a "failure" instead. Each call connects anew, so our clock is read when the
-- answer arrives rather than halfway.
CREATE FUNCTION snowflake_internal.ask_citus_nodes() RETURNS TABLE (server text, answer jsonb)
LANGUAGE plpgsql STABLE ROWS 10 SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    question CONSTANT text :=
        'SELECT pg_catalog.to_jsonb(health.*) || pg_catalog.jsonb_build_object(
             ''is_preloaded'', snowflake_internal.is_preloaded()) FROM snowflake_internal.health';
    node record;
    reply record;
BEGIN
    FOR node IN SELECT * FROM snowflake_internal.citus_nodes() LOOP
        SELECT success, result INTO reply
        FROM master_run_on_worker(ARRAY[node.host], ARRAY[node.port], ARRAY[question], false);
        server := format('%s:%s', node.host, node.port);
        IF reply.success THEN
            answer := reply.result::jsonb || jsonb_build_object('our_clock', clock_timestamp());
        ELSE
            answer := jsonb_build_object('failure', reply.result);
        END IF;
        RETURN NEXT;
    END LOOP;
END $$;

-- Whether the library was loaded before this session's first statement.
CREATE FUNCTION snowflake_internal.is_preloaded() RETURNS boolean
AS 'MODULE_PATHNAME', 'is_preloaded_wrapper' LANGUAGE c STABLE;

-- A verdict on whether another node can make the IDs that this one is about to. It is negative if so, and
-- is a hash of all that it is good for. Given the last verdict, this asks the nodes only if that is
-- out of date. See src/ids/cluster.rs.
--
-- Silence may be the fault of the caller's role. So it settles nothing for others, or for longer than a
-- minute, and clears no node that has been found to overlap.
CREATE FUNCTION snowflake_internal.judge_worker_ids(version bigint, last bigint) RETURNS bigint
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    all_well CONSTANT bigint := 9223372036854775807 & hashtextextended(
        concat(current_database(), ARRAY(SELECT snowflake_internal.citus_nodes())), version);
    for_now CONSTANT bigint := 9223372036854775807 & hashtextextended(
        concat(current_user, floor(extract(epoch FROM clock_timestamp()) / 60)), all_well);
    collides boolean := false;
    is_silent boolean := true;
BEGIN
    IF last IN (all_well, for_now) THEN
        RETURN last;
    ELSIF has_function_privilege('master_run_on_worker(text[], integer[], text[], boolean)', 'EXECUTE') THEN
        SELECT bool_or(snowflake_internal.can_collide(health, theirs)), bool_or(answer ? 'failure')
        INTO collides, is_silent
        FROM snowflake_internal.ask_citus_nodes(), snowflake_internal.health,
             jsonb_populate_record(NULL::snowflake_internal.health, answer) AS theirs;
    END IF;
    RETURN CASE WHEN collides OR is_silent AND last = -all_well THEN -all_well
                WHEN is_silent THEN for_now ELSE all_well END;
END $$;
GRANT EXECUTE ON FUNCTION snowflake_internal.judge_worker_ids, snowflake_internal.citus_nodes,
    snowflake_internal.has_citus, snowflake_internal.ask_citus_nodes, snowflake_internal.can_collide,
    snowflake_internal.is_preloaded TO PUBLIC;
