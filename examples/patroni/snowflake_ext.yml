# The settings for snowflake_ext in a Patroni cluster. They are part of the dynamic configuration,
# which all members share. Apply them to a running cluster, which needs no restart:
#
#   patronictl edit-config --apply snowflake_ext.yml
#
# For a new cluster, they can go under bootstrap.dcs instead.

# A standby that missed the last promotion would take that timeline again, and its worker ID with
# it. With this, Patroni doesn't promote such a standby by itself, even if no other is left. It does
# if you ask for that while there is no leader, so read docs/operate/high-availability.md first.
check_timeline: true

postgresql:
  parameters:
    # The cluster owns the worker IDs 4 to 7, and each new timeline takes the next of them. Give
    # every other cluster that makes IDs for the same tables a range of its own. By default, gene
    # IDs have room for 0 to 15.
    snowflake_ext.worker_id: 4
    snowflake_ext.worker_count: 4

    # Nobody can give one member other settings with ALTER SYSTEM. Before PostgreSQL 17 there is
    # no such parameter, and Patroni leaves it out with a warning.
    allow_alter_system: "off"
