//! The generator: one step from (state, clock, policy) to an ID, a wait or a
//! refusal. It serves plain IDs, gene IDs and serial numbers.
//!
//! The state is plain data, fit for shared memory, where libraries from
//! different compilers may share it; hence `repr(C)`. A step works on copies and
//! stores them only when it yields an ID, so a wait or a refusal changes nothing
//! but statistics. Durability is the caller's half: see `mark`.

mod resume;

use super::clock::{COARSE_MS, Clock, Watch};
use super::comb::Ticket;
use super::kind::Kind;
use super::mark::AHEAD_MS;
use super::minter::Minter;
use super::pace::{OnClockBehind, Pace, Policy};
use super::refusal::Refusal;
use crate::genes::gene::{self, GENES};
use crate::layouts::Layout;

/// One attempt at an ID.
#[derive(Clone, Copy, Debug)]
pub struct Request<'a> {
    pub minter: &'a Minter,
    pub policy: &'a Policy,
    /// The key whose gene a gene ID carries.
    pub key: i64,
    /// How long the caller has waited for this ID, if it has.
    pub waited_ms: Option<i64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// `behind_ms` is how far the clock is behind, or 0 if within `max_lead`.
    Id { id: i64, now_ms: i64, behind_ms: i64 },
    /// Try again after this many milliseconds.
    Wait(i64),
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
struct Space {
    /// Every new ID lies above this: the highest mark resumed from, or bound closed.
    floor: i64,
    /// The highest ID issued, or the floor if that is higher.
    top: i64,
    /// The clock when the last ID was issued.
    issued_ms: i64,
    pace: Pace,
}

#[repr(C)]
#[derive(Clone, Debug)]
pub struct Generator {
    pub watch: Watch,
    pub ids_issued: i64,
    pub waits: i64,
    /// The last plain ID issued, or 0.
    pub last_id: i64,
    spaces: [Space; 2],
    last_ticket: Ticket,
    last_of_gene: [i64; GENES as usize],
}

impl Generator {
    pub fn new(watch: Watch) -> Self {
        Generator {
            watch,
            ids_issued: 0,
            waits: 0,
            last_id: 0,
            spaces: Default::default(),
            last_ticket: Ticket::default(),
            last_of_gene: [0; GENES as usize],
        }
    }

    /// A bound on all IDs of `kind` that this generator knows of, or 0.
    pub fn top(&self, kind: Kind) -> i64 {
        self.spaces[kind as usize].top
    }

    /// The latest time that the clock had shown at the last ID of `kind`.
    pub fn reached_ms(&self, kind: Kind) -> i64 {
        self.spaces[kind as usize].pace.reached_ms
    }

    #[inline(always)]
    pub fn step(
        &mut self,
        request: &Request,
        clock: &impl Clock,
        random: impl FnOnce() -> u32,
    ) -> Result<Step, Refusal> {
        let recent_ms = self.recent_reading(request, clock);
        let now_ms = recent_ms.unwrap_or_else(|| clock.wall_ms());
        match self.fast_path(request, now_ms) {
            Some(id) => Ok(Step::Id { id: self.issue(request, id), now_ms, behind_ms: 0 }),
            None if recent_ms.is_some() => self.decide(request, clock.wall_ms(), clock, random),
            None => self.decide(request, now_ms, clock, random),
        }
    }

    /// The clock's reading at the last ID, if that will do for counting on from it. Reading the
    /// clock is half the cost of an ID. While IDs are well ahead of it, it would only show that it
    /// has neither caught up nor stepped back, and the coarse clock shows that too.
    #[inline(always)]
    fn recent_reading(&self, request: &Request, clock: &impl Clock) -> Option<i64> {
        let issued_ms = self.spaces[request.minter.kind as usize].issued_ms;
        let leads = request.minter.layout.time_of(self.series(request).0) > issued_ms + COARSE_MS;
        (leads && (issued_ms - COARSE_MS..=issued_ms).contains(&clock.coarse_ms()))
            .then_some(issued_ms)
    }

    /// Issues up to `wanted` more IDs after the one that `step` has just given for `request`, and
    /// returns how many. They are what as many steps would give while the clock shows `now_ms`, as
    /// far as the tick goes, and so each is the one before plus the layout's stride.
    #[inline(always)]
    pub fn extend(&mut self, request: &Request, now_ms: i64, wanted: i64) -> i64 {
        let Some(next) = (wanted > 0).then(|| self.fast_path(request, now_ms)).flatten() else {
            return 0;
        };
        // From one step to the next, only the fast path's test of the sequence can change.
        let (layout, sequence) = (&request.minter.layout, request.minter.layout.sequence);
        let end = *request.minter.sequences(layout.tick_of(next)).end();
        let further = (wanted - 1).min(end - sequence.get(next));
        self.issue(request, next + sequence.put(further));
        self.ids_issued += further;
        further + 1
    }

    /// A shortcut to what `decide` would do when calls come thick and fast: the
    /// clock is sound and has not moved, and the last ID's tick has room.
    #[inline(always)]
    fn fast_path(&self, request: &Request, now_ms: i64) -> Option<i64> {
        let Minter { kind, ref layout, .. } = *request.minter;
        let (last, fixed) = self.series(request);
        let space = &self.spaces[kind as usize];
        let (id_ms, stride) = (layout.time_of(last), layout.sequence.put(1));
        let id = last.checked_add(stride)?;
        let (start, end) = request.minter.sequences(layout.tick_of(last)).into_inner();
        let applies = now_ms == space.issued_ms
            && now_ms == space.pace.reached_ms
            && last > space.floor
            && id_ms > now_ms - layout.tick_ms
            && id_ms <= space.pace.limit_ms(now_ms, layout.tick_ms, false, request.policy)
            // The tick exists. No ID is negative, so it only has to fit its field.
            && layout.tick_of(last) >> layout.time.bits == 0
            && (start..end).contains(&layout.sequence.get(last))
            && layout.below_time().get(last)
                == fixed | layout.sequence.put(layout.sequence.get(last));
        applies.then_some(id)
    }

    /// The last ID of the series that `request` adds to, and the bits that all
    /// its new IDs share.
    #[inline]
    fn series(&self, request: &Request) -> (i64, i64) {
        let Minter { kind, ref layout, worker, .. } = *request.minter;
        let gene = gene::of_key(request.key);
        match kind {
            Kind::Plain => (self.last_id, layout.worker.put(worker)),
            Kind::Gene => (
                self.last_of_gene[gene as usize],
                layout.worker.put(worker) | layout.gene.put(gene),
            ),
        }
    }

    #[inline]
    fn issue(&mut self, request: &Request, id: i64) -> i64 {
        match request.minter.kind {
            Kind::Plain => self.last_id = id,
            Kind::Gene => self.last_of_gene[gene::of_key(request.key) as usize] = id,
        }
        let top = &mut self.spaces[request.minter.kind as usize].top;
        *top = id.max(*top);
        self.ids_issued += 1;
        id
    }

    #[inline(never)]
    fn decide(
        &mut self,
        request: &Request,
        wall_ms: i64,
        clock: &impl Clock,
        random: impl FnOnce() -> u32,
    ) -> Result<Step, Refusal> {
        let &Request { minter, policy, waited_ms, .. } = request;
        let &Minter { kind, ref layout, .. } = minter;
        let space = self.spaces[kind as usize];
        let top_ms = if space.top == 0 { i64::MIN } else { layout.time_of(space.top) };
        let now_ms = self.watch.check(wall_ms, clock, policy.max_drift_ms, top_ms);
        let pace = space.pace.at(now_ms, top_ms, layout.tick_ms, policy);

        let mut behind_ms = pace.reached_ms.saturating_sub(now_ms);
        if behind_ms <= policy.max_lead_ms {
            behind_ms = 0;
        } else if policy.too_far(behind_ms) {
            return Err(too_far_behind(space.top, now_ms, layout));
        } else if policy.on_clock_behind != OnClockBehind::Continue {
            let wait_ms = behind_ms - policy.max_lead_ms;
            let worth_it = policy.on_clock_behind == OnClockBehind::Wait
                && waited_ms.unwrap_or(0) + wait_ms <= policy.max_wait_ms;
            return match worth_it {
                true => Ok(self.wait(request, wait_ms)),
                false => Err(Refusal::ClockBehind { by_ms: behind_ms }),
            };
        }

        let (last, fixed) = self.series(request);
        let (mut tick, mut sequence) = minter.successor(last.max(space.floor), fixed);

        // Keep `id % n` even. A new tick starts at a random point, unless demand
        // is such that all of it is needed. IDs that merely count on, ahead of
        // the clock, may skip one value each millisecond: two tables taking
        // turns would otherwise get the odd IDs and the even ones for ever.
        let now_tick = layout.tick_at(now_ms);
        let new_tick = now_tick > layout.tick_of(last) && now_tick >= tick || last < space.floor;
        if now_tick > tick {
            (tick, sequence) = (now_tick, *minter.sequences(now_tick).start());
        }
        let (start, end) = minter.sequences(tick).into_inner();
        if new_tick && waited_ms.is_none() {
            sequence = sequence.max(start + (i64::from(random()) & (end - start)));
        } else if now_ms != space.issued_ms {
            sequence = end.min(sequence + i64::from(random() & 1));
        }

        if tick > layout.last_tick() {
            return Err(Refusal::Expired { at_ms: layout.expires_ms() });
        }
        let id_ms = layout.start_of(tick);
        if id_ms < layout.opens_ms() {
            return Err(Refusal::BeforeEpoch { epoch_ms: layout.epoch_ms });
        }
        let limit_ms = pace.limit_ms(now_ms, layout.tick_ms, waited_ms.is_some(), policy);
        if id_ms > limit_ms {
            return Ok(self.wait(request, id_ms - limit_ms));
        }

        let id = layout.time.put(tick) | fixed | layout.sequence.put(sequence);
        let pace = pace.settled(top_ms.max(id_ms) - now_ms);
        self.spaces[kind as usize] = Space { issued_ms: now_ms, pace, ..space };
        Ok(Step::Id { id: self.issue(request, id), now_ms, behind_ms })
    }

    fn wait(&mut self, request: &Request, ms: i64) -> Step {
        self.waits += i64::from(request.waited_ms.is_none());
        Step::Wait(ms)
    }

    /// Returns a bound that every later ID of `kind` will be above, and sees to that.
    ///
    /// Plain IDs rise anyway. A gene that has been quiet starts from the clock, so the
    /// ticks that the clock has left are closed, in case it steps back. To close the
    /// present one too would push every gene a tick ahead at each call.
    pub fn close(&mut self, kind: Kind, clock: &impl Clock, max_drift_ms: i64) -> i64 {
        let space = &mut self.spaces[kind as usize];
        if kind == Kind::Plain || space.floor == space.top {
            return space.top;
        }
        // Gene IDs have their time in the same bits, whatever the settings.
        let layout = gene::layout(0);
        let now_ms = self.watch.now(clock, max_drift_ms, layout.time_of(space.top));
        space.floor = layout.ceiling(now_ms - 1).clamp(space.floor, space.top);
        space.floor
    }

    /// The next place in the order of UUIDs. Never waits or refuses: a ticket
    /// has room for far more UUIDs than a millisecond can make.
    #[inline]
    pub fn ticket(
        &mut self,
        clock: &impl Clock,
        max_drift_ms: i64,
        random: impl FnOnce() -> u32,
    ) -> Ticket {
        let now_ms = self.watch.now(clock, max_drift_ms, self.last_ticket.ms);
        self.last_ticket = self.last_ticket.next(now_ms, random);
        self.last_ticket
    }

    /// Takes the wall clock at its word, for UUIDs too, and returns its reading.
    pub fn trust(&mut self, clock: &impl Clock) -> i64 {
        let now_ms = self.watch.trust(clock);
        if self.last_ticket.ms > now_ms + AHEAD_MS {
            self.last_ticket = Ticket::default();
        }
        now_ms
    }
}

/// Names the plainest cause of a last ID that lies far ahead.
#[cold]
fn too_far_behind(last_id: i64, now_ms: i64, layout: &Layout) -> Refusal {
    if now_ms < layout.epoch_ms {
        Refusal::BeforeEpoch { epoch_ms: layout.epoch_ms }
    } else if now_ms >= layout.expires_ms() {
        Refusal::Expired { at_ms: layout.expires_ms() }
    } else {
        Refusal::TooFarBehind { last_id, last_ms: layout.time_of(last_id) }
    }
}

#[cfg(test)]
mod tests;
