"""A campaign in which all servers have one configuration, and two may be primary at once."""

import time
from collections.abc import Callable

from tools.chaos.campaign import OFFSETS, Campaign, Primary
from tools.chaos.mover import Mover
from tools.sandbox import Sandbox, Server

WORKER_COUNT = 4

# A primary that is cut off may run this many seconds ahead, so that is how much WAL is lost.
LEAPS = [0, 0, 20, 600, 86400]


class FleetCampaign(Campaign):
    """Without a failover margin, only their worker IDs keep these servers apart."""

    def __init__(self, sandbox: Sandbox, seed: int, worker_count: int = WORKER_COUNT) -> None:
        settings = {"worker_count": worker_count, "failover_margin": 0, "on_copy": "error"}
        super().__init__(sandbox, seed, {f"snowflake_ext.{k}": v for k, v in settings.items()})
        self.mover = Mover(seed, lambda: self._primary.server)

    def run(self, faults: int, ids: int) -> None:
        with self.mover.running():
            super().run(faults, ids)

    def menu(self) -> list[Callable[[Server], None]]:
        twice = [self.move_clock, self.kill_server, self.promote_with_loss] * 2
        once = [self.kill_backend, self.restart, self.promote_in_sync]
        return [*[self.split_brain] * 3, *twice, *once]

    def era(self, primary: Primary) -> int:
        return primary.losses

    def split_brain(self, old: Server) -> None:
        new = self._lagging_standby(old)
        self._deposed = self._primary
        self._promote(new, has_lost_wal=True)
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
        """Keeps to the manual's limit: before a worker ID comes round again, the cluster has made
        an ID above those of the last server to have it. This goes by WORKER_COUNT even if the
        servers have another count, so that such a run has the same faults."""
        if last := self._highest[self._primary.timeline + 1 - WORKER_COUNT]:
            made_at = server.value(f"SELECT snowflake_time({last})").timestamp()
            self._true_offset = max(self._true_offset, made_at + 0.01 - time.time())
            server.set_clock(self._true_offset)
            self._let_clients_work()
        return super()._new_standby(server)
