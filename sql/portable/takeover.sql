-- Taking the place of the portable edition, if our schema has it.
--
-- Its owner may be an ordinary role, who could have put anything into its functions. So we call none.
-- We take from that role the ones that the next files replace, and drop the rest.

-- Leaves everyone the right to call it that they had.
CREATE FUNCTION snowflake_internal.take_over_function(function regprocedure) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    acl CONSTANT aclitem[] := proacl FROM pg_proc WHERE oid = function;
    holders CONSTANT text := string_agg(snowflake_internal.role_name(grantee), ', ') FROM aclexplode(acl);
BEGIN
    EXECUTE format('ALTER FUNCTION %s OWNER TO CURRENT_USER', function);
    -- A dump leaves out the privileges that a function had when it joined an extension.
    IF acl IS NOT NULL THEN
        EXECUTE format('REVOKE ALL ON FUNCTION %1$s FROM %2$s CASCADE; GRANT ALL ON FUNCTION %1$s TO PUBLIC, CURRENT_USER',
                       function, coalesce(holders, 'PUBLIC'));
    END IF;
    EXECUTE format('ALTER EXTENSION snowflake_ext ADD FUNCTION %s', function);
    IF acl IS NOT NULL THEN
        PERFORM snowflake_internal.run_outside_script(format(
            'REVOKE ALL ON FUNCTION %1$s FROM PUBLIC; GRANT ALL ON FUNCTION %1$s TO %2$s',
            function, coalesce(holders, 'CURRENT_USER')));
    END IF;
END $$;

-- Raises both copies of a mark above the IDs of a sequence's tickets, and tells whether it has made any.
CREATE FUNCTION snowflake_internal.take_over_tickets(tickets regclass, mark name, shift integer) RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    tick CONSTANT bigint := coalesce(pg_sequence_last_value(tickets) >> 20, 0);
    copy regclass;
BEGIN
    FOREACH copy IN ARRAY ARRAY['snowflake_internal.' || mark, 'snowflake_internal.dumped_' || mark] LOOP
        PERFORM setval(copy, bound) FROM (SELECT least((tick + 1) * 2::numeric ^ shift - 1, 9223372036854775807)::bigint) AS it (bound)
        WHERE tick > 0 AND bound > coalesce(pg_sequence_last_value(copy), 0);
    END LOOP;
    RETURN tick > 0;
END $$;

-- IDs are to go on, and to keep their meaning.
CREATE FUNCTION snowflake_internal.take_over_ids(settings jsonb, plain regclass, gene regclass) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    theirs CONSTANT record := snowflake_internal.portable_layout(settings ->> 'layout');
    has_plain CONSTANT boolean := snowflake_internal.take_over_tickets(plain, 'mark', theirs.shift);
    has_gene CONSTANT boolean := snowflake_internal.take_over_tickets(gene, 'gene_mark', 22);
    ours CONSTANT record := snowflake_internal.generator_status();
    differing CONSTANT text[] := array_remove(ARRAY[
        CASE WHEN has_plain AND theirs.plainest IS DISTINCT FROM (snowflake_internal.portable_layout(ours.layout)).plainest
             THEN 'layout' END,
        CASE WHEN has_gene AND settings ->> 'gene_worker_bits' IS DISTINCT FROM ours.gene_worker_bits::text
             THEN 'gene_worker_bits' END,
        CASE WHEN settings ->> 'worker_id' <> '-1' AND ours.worker_id IS NULL THEN 'worker_id' END], NULL);
    obstacle CONSTANT text := CASE WHEN has_plain THEN ours.obstacle END;
    gene_obstacle CONSTANT text := CASE WHEN has_gene THEN ours.gene_obstacle END;
BEGIN
    IF differing <> '{}' THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('the server does not match the portable edition in its %s', array_to_string(differing, ' and ')),
            DETAIL = 'The settings are for all databases of the server. If another has the extension, this one needs a server of its own.',
            HINT = format('If none has, run LOAD ''snowflake_ext''; %s SELECT pg_reload_conf();', (
                SELECT string_agg(format('ALTER SYSTEM SET snowflake_ext.%s = %L;', name, settings ->> name), ' ')
                FROM unnest(differing) AS name));
    ELSIF coalesce(obstacle, gene_obstacle) IS NOT NULL THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = 'snowflake_ext could not go on from the portable edition''s IDs: ' || coalesce(obstacle, gene_obstacle),
            HINT = CASE WHEN obstacle IS NULL THEN ours.gene_remedy ELSE ours.remedy END;
    END IF;
END $$;

CREATE FUNCTION snowflake_internal.take_over() RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET standard_conforming_strings = on AS $$
DECLARE
    home CONSTANT regnamespace := snowflake_internal.home();
    tickets CONSTANT regclass[] := ARRAY(
        SELECT oid FROM pg_class WHERE (relnamespace, relkind) = (home, 'S')
          AND relname ~ '^snowflake__(gene|plain|uuid)_tickets$' ORDER BY relname);
    settings CONSTANT regprocedure := to_regprocedure(format('%s.snowflake__settings()', home));
    other regnamespace;
BEGIN
    FOR other IN SELECT relnamespace FROM pg_class WHERE relname = 'snowflake__plain_tickets' AND relnamespace <> home LOOP
        RAISE WARNING USING MESSAGE = format('schema %s keeps its portable edition', other),
            HINT = format('To replace it, create the extension WITH SCHEMA %s. To use both, give each its own worker ID.', other);
    END LOOP;
    IF cardinality(tickets) < 3 OR settings IS NULL THEN
        RETURN;
    END IF;

    PERFORM snowflake_internal.lock_patiently('replace the portable edition',
        format('SELECT snowflake_internal.handover_locks(%L)', tickets::oid[]), '{}', 'pg_catalog, pg_temp');
    PERFORM snowflake_internal.take_over_ids(
        substring(pg_get_function_sqlbody(settings) FROM $re$'(.*)'$re$)::jsonb, tickets[2], tickets[1]);
    PERFORM snowflake_internal.take_over_function(function) FROM snowflake_internal.shared_functions() AS function;
    EXECUTE (SELECT format('DROP ROUTINE %s; DROP TYPE %s.snowflake__layout; DROP SEQUENCE %s',
                           string_agg(oid::regprocedure::text, ', '), home, array_to_string(tickets, ', '))
             FROM pg_proc WHERE pronamespace = home AND proname ~ '^snowflake_(_|configure$)'
                            AND strpos(snowflake_internal.portable_script(), 'FUNCTION HOME.' || proname || '(') > 0);
END $$;

SELECT snowflake_internal.take_over();
DROP FUNCTION snowflake_internal.take_over, snowflake_internal.take_over_ids,
              snowflake_internal.take_over_tickets, snowflake_internal.take_over_function;
