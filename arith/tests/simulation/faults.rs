//! What befalls the simulated server.

use std::collections::HashSet;

use rand::RngExt;
use snowflake_arith::genes::gene;
use snowflake_arith::ids::{History, Lineage, Mark, OnClockBehind, Stamp, Workers};

use crate::common::{DECADE_MS, DEFAULTS, HOUR_MS, layout, new_generator};
use crate::{LAYOUTS, MarkFile, Phase, SERIES, World};

impl World {
    pub fn set_clock(&mut self) {
        self.clock.error_ms = self.pick(&[0, 0, 0, -3, 3, -700, -2000, -HOUR_MS, 9000, DECADE_MS]);
    }

    pub fn reload(&mut self) {
        use OnClockBehind::{Continue, Error, Wait};
        self.version += 1;
        self.workers = Workers { first: self.rng.random_range(0..13), count: self.pick(&[1, 4]) };
        self.layouts = [layout(self.pick(&LAYOUTS)), gene::layout(self.pick(&[4, 7, 8]))];
        self.policy.max_lead_ms = self.pick(&[0, 5, 1000, 3000]);
        self.policy.failover_margin_ms = self.pick(&[0, DEFAULTS.failover_margin_ms]);
        self.policy.on_clock_behind = self.pick(&[Continue, Continue, Continue, Wait, Error]);
    }

    pub fn crash(&mut self) {
        self.set_clock();
        // A server that starts with a wild clock has no way to know.
        self.clock.error_ms %= DECADE_MS;
        self.generator = new_generator(&self.clock);
        self.stamp = Stamp::new(self.rng.random(), self.lineage.timeline);
        self.made = [0; SERIES];
        (self.mark_file.is_resumed, self.mark_file.flushed) = Default::default();
        self.backends.iter_mut().for_each(|backend| backend.phase = Phase::Idle);
        self.history = History::default();
        self.transactions.crash();
        for page in self.pages.as_flattened_mut() {
            (page.buffer, page.unflushed) = (page.flushed, Vec::new());
        }
    }

    /// Loses what the kernel has not written. A crash follows.
    pub fn restart_machine(&mut self) {
        self.mark_file.boot = self.rng.random();
        self.mark_file.written = self.mark_file.on_disk.clone();
    }

    /// Goes on on another server, which has the databases' marks and not the server's.
    fn change_server(&mut self, lineage: Lineage) {
        (self.lineage, self.mark_file, self.seen_here) =
            (lineage, MarkFile::default(), [0; SERIES]);
        self.crash();
    }

    /// Loses the marks that were not shipped, as far as the margin is meant to cover.
    pub fn promote(&mut self) {
        for pages in &mut self.pages {
            for (page, layout) in pages.iter_mut().zip(&self.layouts) {
                let lost_ms =
                    layout.time_of(page.flushed.bound) - layout.time_of(page.shipped.bound);
                // A mark that was stale at the last promotion has used its margin up.
                let is_fresh = !page.shipped.may_be_stale(self.stamp);
                if is_fresh && lost_ms <= self.policy.failover_margin_ms - 4 {
                    page.flushed = page.shipped;
                }
                page.shipped = page.flushed;
            }
        }
        self.take_over();
    }

    /// Makes this world one half of a split cluster: the old primary, or a standby that is
    /// promoted however much it has missed, and whose IDs need not be above the lost ones.
    pub fn split(&mut self, is_promoted: bool) {
        self.since_split = Some(HashSet::new());
        if is_promoted {
            self.pages.as_flattened_mut().iter_mut().for_each(|page| page.flushed = page.shipped);
            self.seen = Default::default();
            self.take_over();
        }
    }

    fn take_over(&mut self) {
        let bounds = self.pages.each_ref().map(|pages| pages.each_ref().map(|p| p.flushed.bound));
        self.transactions.lose_wal(bounds);
        let skipped = self.pick(&[0, 0, 1, 3]);
        self.change_server(self.lineage.clone().promoted(skipped));
    }

    /// Restores a dump of every database on a new server.
    pub fn restore(&mut self) {
        // What a promotion lost is not in the dump, and a dump promises only its own rows.
        if self.pages.as_flattened().iter().any(|page| page.buffer.may_be_stale(self.stamp)) {
            return;
        }
        for page in self.pages.as_flattened_mut() {
            page.flushed = Mark { bound: page.buffer.bound, ..Mark::default() };
        }
        self.ship();
        self.change_server(Lineage::FIRST);
    }
}
