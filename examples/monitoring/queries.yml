# Custom queries for postgres_exporter. Point it at a database that has the extension:
#
#   DATA_SOURCE_NAME='host=/run/postgresql dbname=shop user=prometheus' \
#       prometheus-postgres-exporter --extend.query-path=queries.yml
#
# The role needs no privilege, and the server may be a standby. If the extension's schema is not
# on the role's search_path, put it before the view's name below.
#
# Health, copies, leads and the horizon are judged for each database. If several have the extension, add
# --auto-discover-databases and name them in --include-databases. The counters are the whole
# server's, so don't add them up over its databases.
#
# The exporter has called these three flags deprecated since its version 0.13. Version 0.21 still
# has them.

snowflake:
  query: |
    SELECT current_database() AS datname,
           max(value) FILTER (WHERE name = 'healthy') AS healthy,
           max(value) FILTER (WHERE name = 'in_recovery') AS in_recovery,
           max(value) FILTER (WHERE name = 'copied') AS copied,
           max(value) FILTER (WHERE name = 'worker_id') AS worker_id,
           max(value) FILTER (WHERE name = 'worker_count') AS worker_range_size,
           max(value) FILTER (WHERE name = 'expires_in_seconds') AS expires_in_seconds,
           max(value) FILTER (WHERE name = 'clock_lead_seconds') AS clock_lead_seconds,
           max(value) FILTER (WHERE name = 'gene_clock_lead_seconds') AS gene_clock_lead_seconds,
           max(value) FILTER (WHERE name = 'ignored_clock_jump_seconds') AS ignored_clock_jump_seconds,
           max(value) FILTER (WHERE name = 'oldest_in_flight_seconds') AS oldest_in_flight_seconds,
           max(value) FILTER (WHERE name = 'narrow_key_used_ratio') AS narrow_key_used_ratio,
           max(value) FILTER (WHERE name = 'clock_steps_back') AS clock_steps_back_total,
           max(value) FILTER (WHERE name = 'ids_issued') AS ids_issued_total,
           max(value) FILTER (WHERE name = 'waits') AS waits_total
    FROM snowflake_metrics
  metrics:
    - datname:
        usage: LABEL
        description: The name of the database.
    - healthy:
        usage: GAUGE
        description: 1 if the server can make IDs or, as a standby, could once promoted. Otherwise 0.
    - in_recovery:
        usage: GAUGE
        description: 1 on a standby, and 0 on a primary.
    - copied:
        usage: GAUGE
        description: 1 if another server used this one's worker ID on this data. Otherwise 0.
    - worker_id:
        usage: GAUGE
        description: The worker ID in use, or -1 if there is none. A standby shows its primary's.
    # Prometheus keeps names that end in _count for histograms and summaries.
    - worker_range_size:
        usage: GAUGE
        description: How many worker IDs successive primaries take in turn, as set by worker_count.
    - expires_in_seconds:
        usage: GAUGE
        description: The time until the layout runs out.
    - clock_lead_seconds:
        usage: GAUGE
        description: How far plain IDs are ahead of the clock.
    - gene_clock_lead_seconds:
        usage: GAUGE
        description: How far gene IDs are ahead of the clock.
    - ignored_clock_jump_seconds:
        usage: GAUGE
        description: The jump forward of the clock that IDs are not following, or 0.
    - oldest_in_flight_seconds:
        usage: GAUGE
        description: How long the oldest unfinished transaction with IDs has held the horizon back, or 0.
    - narrow_key_used_ratio:
        usage: GAUGE
        description: The share of its values that the fullest smallint or integer key has used, or 0.
    - clock_steps_back_total:
        usage: COUNTER
        description: How often the clock was seen to go back since the server started.
    - ids_issued_total:
        usage: COUNTER
        description: The plain and gene IDs made since the server started.
    - waits_total:
        usage: COUNTER
        description: The calls that had to wait for the clock since the server started.
