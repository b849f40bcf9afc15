"""A campaign in which all servers have one configuration, and two may be primary at once."""

from collections.abc import Callable

from tools.chaos.campaign import OFFSETS, PAUSE, Campaign, Primary
from tools.chaos.follower import Follower
from tools.chaos.mover import Mover
from tools.sandbox import Sandbox, Server

# A primary that is cut off may run this many seconds ahead, so that is how much WAL is lost.
LEAPS = [0, 0, 20, 600, 86400]


class FleetCampaign(Campaign):
    """Only the worker ID is set, unless there is a `worker_count` too."""

    def __init__(self, sandbox: Sandbox, seed: int, worker_count: int | None = None) -> None:
        super().__init__(
            sandbox, seed, {"wal_level": "logical", "snowflake_ext.worker_count": worker_count}
        )
        # After this many promotions, a lane or a worker ID comes round again.
        self._lap = max(worker_count or 1, 2)
        self.mover = Mover(seed, lambda: self._primary.server)
        self.follower = Follower(lambda: self._primary.server)

    def run(self, faults: int, ids: int, pause: float = PAUSE) -> None:
        with self.follower.running(), self.mover.running():
            super().run(faults, ids, pause)

    def menu(self) -> list[Callable[[Server], None]]:
        twice = [self.move_clock, self.kill_server, self.promote_with_loss] * 2
        once = [self.kill_backend, self.restart, self.promote_in_sync, self.swap_databases]
        return [*[self.split_brain] * 4, *twice, *once]

    def era(self, primary: Primary) -> int:
        return primary.losses

    def split_brain(self, old: Server) -> None:
        new = self._lagging_standby(old)
        self._deposed = self._primary
        self._promote(new, has_lost_wal=True)
        self._let_clients_work()
        # The margin runs out, and the two are in the same milliseconds.
        self._set_clock_past(new, max(self._highest.values()), 0.01)
        old.set_clock(self._true_offset)
        self._let_clients_work()
        for server in self.random.choices([old, new], k=2):
            self.random.choice([self.move_clock, self.restart])(server)
            self._let_clients_work()
        old.kill()
        self._deposed = None
        old.remove()

    def _lagging_standby(self, server: Server) -> Server:
        standby = super()._lagging_standby(server)
        self._set_clock(server, self.random.choice([LEAPS, OFFSETS]))
        self._let_clients_work()
        return standby

    def _new_standby(self, server: Server) -> Server:
        """Keeps to the manual's limit: before a lane or a worker ID comes round again, each
        database has made an ID above those of the last server to have it."""
        if last := self._highest[self._primary.timeline + 1 - self._lap]:
            self._set_clock_past(server, last, 0.01)
            self._let_clients_work()
        return super()._new_standby(server)
