"""What befalls a test's own servers. Each function returns the server to go on with."""


def restarted(server, clock=None):
    """With `clock`, it comes back with its clock that many seconds from the real one."""
    server.stop()
    if clock is not None:
        server.set_clock(clock)
    return server.start()


def crashed(server, clock=None):
    server.kill()
    return restarted(server, clock)


def restarted_frozen(server, unix_time):
    server.stop()
    server.freeze_clock(unix_time)
    return server.start()


def standby_of(primary):
    """A running standby that has caught up."""
    standby = primary.standby().start()
    standby.catch_up_with(primary)
    return standby


def promoted(primary):
    """A standby that has been promoted, while the primary goes on running."""
    standby = standby_of(primary)
    standby.promote()
    return standby


def failed_over(primary):
    """A standby that has been promoted after the primary's death."""
    standby = standby_of(primary)
    primary.kill()
    standby.promote()
    return standby
