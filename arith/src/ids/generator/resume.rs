//! Moving the generator above IDs that it did not make, and back from those of a wrong clock.

use super::{Generator, Space, too_far_behind};
use crate::genes::gene;
use crate::ids::clock::Clock;
use crate::ids::kind::Kind;
use crate::ids::mark::{AHEAD_MS, Mark, Stamp};
use crate::ids::minter::Minter;
use crate::ids::pace::{Pace, Policy};
use crate::ids::refusal::Refusal;
use crate::layouts::Layout;

impl Generator {
    /// Moves above a database's mark that `stamp` did not write. `replayed_ms` is the time
    /// of the last commit that recovery replayed, if there was one.
    pub fn resume(
        &mut self,
        &Minter { kind, ref layout, .. }: &Minter,
        (mark, stamp): (Mark, Stamp),
        replayed_ms: Option<i64>,
        policy: &Policy,
        clock: &impl Clock,
    ) -> Result<(), Refusal> {
        let now_ms = self.rise_above(kind, layout, mark, policy, clock)?;

        // After a promotion, our lane keeps us from the old primary's IDs. The margin puts
        // ours above them too. That server was last heard of at its mark or, if it made no IDs
        // for a while before it failed, at a later commit. It may have gone on
        // for the margin, in a burst. Counting from the clock too keeps us clear
        // of another standby that resumed from the same mark and failed at once.
        let mark_ms = (mark.bound > 0).then(|| layout.time_of(mark.bound));
        let replayed_ms = replayed_ms.filter(|ms| !policy.too_far(ms - now_ms));
        let heard_ms = mark_ms.max(replayed_ms).max(mark.stamp.map(|_| now_ms));
        if let Some(heard_ms) = heard_ms.filter(|_| mark.may_be_stale(stamp)) {
            let resume_ms = heard_ms + policy.failover_margin_ms + policy.max_lead_ms;
            let space = &mut self.spaces[kind as usize];
            space.raise_floor(layout.ceiling(resume_ms));
            space.pace.excused_ms = space.pace.excused_ms.max(resume_ms - now_ms);
        }
        Ok(())
    }

    /// Moves above the server's mark, and tells whether that still holds.
    ///
    /// A reset reaches a standby's databases through the WAL, but not its file. So one that is
    /// from before a promotion, and out of the clock's reach, is void.
    pub fn resume_server(
        &mut self,
        Minter { kind, layout, .. }: &Minter,
        (mark, stamp): (Mark, Stamp),
        policy: &Policy,
        clock: &impl Clock,
    ) -> Result<bool, Refusal> {
        match self.rise_above(*kind, layout, mark, policy, clock) {
            Err(_) if mark.may_be_stale(stamp) => Ok(false),
            risen => risen.map(|_| true),
        }
    }

    /// Moves just above `mark`, and returns the time.
    ///
    /// A mark too far ahead is refused rather than taken in: it may belong to one
    /// database, and must not stop the others.
    pub fn rise_above(
        &mut self,
        kind: Kind,
        layout: &Layout,
        mark: Mark,
        policy: &Policy,
        clock: &impl Clock,
    ) -> Result<i64, Refusal> {
        let mark_ms = (mark.bound > 0).then(|| layout.time_of(mark.bound));
        let now_ms = self.watch.now(clock, policy.max_drift_ms, mark_ms.unwrap_or(i64::MIN));
        let reached_ms = mark_ms.map_or(now_ms, |ms| ms - AHEAD_MS);
        if policy.too_far(reached_ms.saturating_sub(now_ms)) {
            return Err(too_far_behind(mark.bound, now_ms, layout));
        }

        let space = &mut self.spaces[kind as usize];
        space.raise_floor(mark.bound);

        // A mark that was further ahead of its writer's clock than a burst explains
        // had an excuse, such as a promotion. It is no sign of a clock that is behind.
        let pace = &mut space.pace;
        match mark.reached_ms.filter(|&ms| reached_ms.saturating_sub(ms) > policy.max_lead_ms) {
            Some(clock_ms) => {
                let lead_ms = reached_ms + AHEAD_MS + layout.tick_ms - now_ms.max(clock_ms);
                pace.excused_ms = pace.excused_ms.max(lead_ms);
                pace.reached_ms = pace.reached_ms.max(clock_ms);
            }
            None => pace.reached_ms = pace.reached_ms.max(reached_ms),
        }
        Ok(now_ms)
    }

    /// Puts every later ID of each kind above all earlier IDs of the other, so that a column
    /// can change from one kind to the other. `plain` is the layout of plain IDs.
    ///
    /// To keep the kinds level at all times would cost a tick whenever they took turns. And
    /// they can be level only if they count time alike. Otherwise they lie far apart.
    pub fn level(&mut self, plain: &Layout, policy: &Policy, clock: &impl Clock) {
        let before = self.spaces;
        if !plain.counts_time_like(&gene::layout(0)) || before.iter().all(|space| space.top == 0) {
            return;
        }
        let top_ms = plain.time_of(before[0].top.max(before[1].top));
        let behind_ms = top_ms - AHEAD_MS - self.watch.now(clock, policy.max_drift_ms, top_ms);
        // A kind that is out of the clock's reach must not stop the other.
        if policy.too_far(behind_ms) {
            return;
        }
        for (space, other) in self.spaces.iter_mut().zip(before.iter().rev()) {
            if other.top > space.top {
                space.pace = Pace {
                    reached_ms: space.pace.reached_ms.max(other.pace.reached_ms),
                    excused_ms: space.pace.excused_ms.max(other.pace.excused_ms),
                };
            }
            space.raise_floor(other.top);
        }
    }

    /// Forgets the IDs of `kind` if they, or the stored bound `marked`, lie
    /// further ahead of `now_ms` than a burst explains. Returns the bound that
    /// was given up and the one that takes its place.
    pub fn rewind(
        &mut self,
        kind: Kind,
        layout: &Layout,
        marked: i64,
        now_ms: i64,
        policy: &Policy,
    ) -> Option<(i64, i64)> {
        let top = self.top(kind).max(marked);
        let reach_ms = now_ms + policy.max_lead_ms + AHEAD_MS;
        if top <= layout.ceiling(reach_ms) {
            return None;
        }
        // Another database's IDs may be sound; if so, stay above them.
        let sound = Some(self.top(kind)).filter(|&top| top <= layout.ceiling(reach_ms));
        let floor = layout.ceiling(now_ms).max(sound.unwrap_or(0));
        self.spaces[kind as usize] = Space { floor, top: floor, ..Space::default() };
        match kind {
            Kind::Plain => self.last_id = 0,
            Kind::Gene => self.last_of_gene.fill(0),
        }
        Some((top, floor))
    }
}

impl Space {
    fn raise_floor(&mut self, bound: i64) {
        self.floor = self.floor.max(bound);
        self.top = self.top.max(bound);
    }
}
