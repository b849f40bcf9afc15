# Prometheus alert rules for the metrics that queries.yml defines. List this file under
# rule_files. The rules expect a scrape at least once a minute.

groups:
  - name: snowflake_ext
    rules:
      - alert: SnowflakeCannotMakeIds
        expr: snowflake_healthy == 0 and snowflake_in_recovery == 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} can't make IDs in {{ $labels.datname }}."
          description: The reason is in snowflake_status, as problem or gene_problem.

      - alert: SnowflakeStandbyCouldNotMakeIds
        expr: snowflake_healthy == 0 and snowflake_in_recovery == 1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} couldn't make IDs in {{ $labels.datname }} if it were promoted."
          description: The reason is in snowflake_status, as problem_if_promoted.

      - alert: SnowflakeCopy
        expr: snowflake_copied == 1
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} has kept the worker ID of a server that it was copied from."
          description: >-
            That server is in snowflake_status, as copied_from. Give this one another worker ID or,
            if the other makes no more IDs, call snowflake_accept_copy().

      # All primaries are compared with each other. If some make IDs for unrelated tables, give
      # each group of scrape targets its own value of the label id_space. The inner "max" makes
      # one server of several databases.
      - alert: SnowflakeWorkerIdShared
        expr: |
          count_values by (id_space) ("worker_id",
            max by (id_space, instance, server) (snowflake_worker_id >= 0 and snowflake_in_recovery == 0)
          ) > 1
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "{{ $value }} primaries use worker ID {{ $labels.worker_id }}, and can make the same IDs."
          description: Find them by snowflake_worker_id. Stop all but one, or give each its own range.

      # With the default settings, a failover leads by about 11 seconds and a burst by one. Raise
      # the limit if failover_margin and max_lead together come near it.
      - alert: SnowflakeIdsAheadOfClock
        expr: snowflake_clock_lead_seconds > 60 or snowflake_gene_clock_lead_seconds > 60
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "IDs on {{ $labels.instance }} are {{ $value | humanizeDuration }} ahead of its clock."
          description: The clock is behind, or was ahead earlier. IDs stay unique, but their times are wrong.

      - alert: SnowflakeClockJumpIgnored
        expr: snowflake_ignored_clock_jump_seconds > 0
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: "The clock of {{ $labels.instance }} jumped {{ $value | humanizeDuration }} ahead."
          description: IDs do not follow it. Correct the clock or, if it is right, call snowflake_reset_clock().

      - alert: SnowflakeLayoutNearItsEnd
        expr: snowflake_expires_in_seconds < 365 * 24 * 3600
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "The layout of {{ $labels.instance }} runs out in {{ $value | humanizeDuration }}."
          description: Check the clock. If it is right, move to a layout with more time bits.

      # The exporter's role must have pg_monitor, or it can't read the sequences.
      - alert: SnowflakeKeyRunningOut
        expr: snowflake_narrow_key_used_ratio >= 0.75
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "A key in {{ $labels.datname }} has used {{ $value | humanizePercentage }} of its values."
          description: snowflake_check() names it, and says how to widen it.

      # One burst doesn't fire this. Callers must have waited in every 5 minutes out of 15.
      - alert: SnowflakeCallersWaiting
        expr: rate(snowflake_waits_total[5m]) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "Callers on {{ $labels.instance }} keep waiting for the clock."
          description: >-
            Unless the clock keeps stepping back, demand is at the layout's ceiling. Move to a layout
            with more sequence bits, or spread the load over more servers.

      # Set the limit to the delay that your readers can bear. Drop the rule if nothing reads by
      # snowflake_horizon() or gene_horizon().
      - alert: SnowflakeHorizonHeldBack
        expr: snowflake_oldest_in_flight_seconds > 300
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: "Readers of {{ $labels.datname }} on {{ $labels.instance }} are {{ $value | humanizeDuration }} behind."
          description: A transaction made IDs that long ago, and has not ended. It is in snowflake_in_flight.

      - alert: SnowflakeMetricsAbsent
        expr: absent(snowflake_healthy)
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: No server reports the metrics of snowflake_ext.
          description: See that the exporter runs with queries.yml, in a database that has the extension.

      # Silence this for a day when you retire a server.
      - alert: SnowflakeMetricsLost
        expr: present_over_time(snowflake_healthy[1d]) unless snowflake_healthy
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} has stopped reporting the metrics of snowflake_ext."
          description: The server or its exporter is down, or the query fails. See the exporter's log.
