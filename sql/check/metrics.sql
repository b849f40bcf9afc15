-- Health as numbers, for monitoring.

CREATE VIEW snowflake_metrics AS
SELECT name, value
FROM snowflake_internal.health, LATERAL (VALUES
    ('healthy', (trouble IS NULL)::integer::double precision),
    ('in_recovery', in_recovery::integer),
    ('copied', (copied_from IS NOT NULL)::integer),
    ('worker_id', coalesce(worker_id, -1)),
    ('worker_count', worker_count),
    ('expires_in_seconds', extract(epoch FROM expires_at) - extract(epoch FROM clock)),
    ('clock_lead_seconds', extract(epoch FROM clock_lead)),
    ('gene_clock_lead_seconds', extract(epoch FROM gene_clock_lead)),
    ('ignored_clock_jump_seconds', coalesce(extract(epoch FROM ignored_clock_jump), 0)),
    ('clock_steps_back', clock_steps_back),
    ('ids_issued', ids_issued),
    ('waits', waits),
    ('oldest_in_flight_seconds',
     (SELECT greatest(extract(epoch FROM clock - min(since)), 0) FROM snowflake_in_flight)),
    ('narrow_key_used_ratio', (SELECT coalesce(max(share), 0) FROM snowflake_internal.narrow_keys()))
) AS metric (name, value);
GRANT SELECT ON snowflake_metrics TO PUBLIC;
COMMENT ON VIEW snowflake_metrics IS 'the health of the generator as numbers, for monitoring';
