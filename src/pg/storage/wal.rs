//! Waiting for WAL to be safe, and what the WAL says of this server's past.

use std::ffi::CStr;

use pgrx::pg_sys::{self, SyncCommitLevel, XLogRecPtr};
use snowflake_arith::ids::Clock;

use crate::errors::Error;
use crate::pg::backend::clock::{self, SystemClock};
use crate::pg::datum::Timestamp;

/// Refuses minor releases from before May 2025. In those `sync_standbys_status`
/// is a plain flag, which we would misread as "no synchronous standbys".
pub fn init() {
    // SAFETY: this parameter always exists, and comes back as a C string.
    let version = unsafe {
        CStr::from_ptr(pg_sys::GetConfigOption(c"server_version_num".as_ptr(), false, false))
    };
    if let Ok(150_000..150_013 | 160_000..160_009 | 170_000..170_005) =
        version.to_string_lossy().parse()
    {
        Error::old_server().raise();
    }
}

/// Has the WAL writer flush up to `lsn` soon, as after an asynchronous commit.
/// The standbys then get it too.
pub fn flush_in_background(lsn: XLogRecPtr) {
    // SAFETY: `lsn` is the end of a record that has been inserted.
    unsafe { pg_sys::XLogSetAsyncXactLSN(lsn) };
}

/// Returns once WAL up to `lsn` is on disk here, whatever `synchronous_commit`
/// says, and on the synchronous standbys if a commit would wait for those.
///
/// Before each sleep for those, `waiting` is told how long it has been, in ms.
#[inline]
pub fn make_durable(lsn: XLogRecPtr, waiting: impl FnMut(i64)) {
    // SAFETY: `lsn` comes from a page. This returns at once if it is flushed.
    unsafe { pg_sys::XLogFlush(lsn) };
    if unconfirmed(lsn).is_some() {
        wait_for_standbys(lsn, waiting);
    }
}

/// Whether `make_durable` would have nothing to do. Not on a standby.
pub fn is_durable(lsn: XLogRecPtr) -> bool {
    // SAFETY: recovery has ended, and the timeline need not be asked for.
    lsn <= unsafe { pg_sys::GetFlushRecPtr(std::ptr::null_mut()) } && is_confirmed(lsn)
}

/// The same for WAL that is known to be on disk here.
#[inline]
pub fn is_confirmed(lsn: XLogRecPtr) -> bool {
    unconfirmed(lsn).is_none()
}

/// The longest that `make_durable` sleeps at a time.
pub const LONGEST_SLEEP_MS: i64 = 500;

/// This polls, since SyncRepWaitForLSN would swallow a cancel and return as if
/// confirmed. The pauses grow with the wait, so a standby that is down costs
/// next to nothing, and one that answers is noticed within an eighth of its delay.
#[cold]
fn wait_for_standbys(lsn: XLogRecPtr, mut waiting: impl FnMut(i64)) {
    let (since_ms, mut has_asked) = (SystemClock.monotonic_ms(), false);
    while let Some(mode) = unconfirmed(lsn) {
        if !has_asked && standbys_have(lsn, mode) {
            ask_for_replies();
            has_asked = true;
        }
        let waited_ms = SystemClock.monotonic_ms() - since_ms;
        waiting(waited_ms);
        clock::sleep((waited_ms / 8).min(LONGEST_SLEEP_MS), c"SnowflakeSyncRep");
    }
}

/// The kind of confirmation that a commit at `lsn` would still wait for, if any.
#[inline]
fn unconfirmed(lsn: XLogRecPtr) -> Option<u32> {
    // SAFETY: reads globals. `WalSndCtl` is in shared memory; its LSNs are
    // aligned words that only rise, so an unlocked read is at worst stale.
    unsafe {
        let mode = match pg_sys::synchronous_commit as SyncCommitLevel::Type {
            ..=SyncCommitLevel::SYNCHRONOUS_COMMIT_LOCAL_FLUSH => return None,
            SyncCommitLevel::SYNCHRONOUS_COMMIT_REMOTE_WRITE => pg_sys::SYNC_REP_WAIT_WRITE,
            _ => pg_sys::SYNC_REP_WAIT_FLUSH,
        };
        (pg_sys::max_wal_senders > 0
            && has_synchronous_standbys()
            && (&raw const (*pg_sys::WalSndCtl).lsn[mode as usize]).read_volatile() < lsn)
            .then_some(mode)
    }
}

/// Whether enough synchronous standbys seem to have reported `lsn` already.
///
/// PostgreSQL works out what is confirmed only when a standby replies. If it was
/// not synchronous at its last reply, and no WAL is on its way, the next may be
/// ten seconds off.
fn standbys_have(lsn: XLogRecPtr, mode: u32) -> bool {
    // SAFETY: there are that many senders. Their fields are read without their
    // locks, since a wrong answer costs only a record or a delay.
    unsafe {
        let first = (&raw const (*pg_sys::WalSndCtl).walsnds).cast::<pg_sys::WalSnd>();
        let senders = (0..pg_sys::max_wal_senders as usize).map(|i| first.add(i));
        let have = senders.filter(|&sender| {
            let reported = match mode {
                pg_sys::SYNC_REP_WAIT_WRITE => &raw const (*sender).write,
                _ => &raw const (*sender).flush,
            };
            (&raw const (*sender).pid).read_volatile() != 0
                && (&raw const (*sender).sync_standby_priority).read_volatile() > 0
                && reported.read_volatile() >= lsn
        });
        have.count() >= pg_sys::SyncRepConfig.as_ref().map_or(1, |config| config.num_sync as usize)
    }
}

/// Sends the standbys a record that does nothing, which they answer as they would a commit.
fn ask_for_replies() {
    let mut nothing = 0_u8;
    // SAFETY: the record has the one byte of data that it needs, and recovery skips it.
    unsafe {
        pg_sys::XLogBeginInsert();
        pg_sys::XLogRegisterData((&raw mut nothing).cast(), 1);
        let end = pg_sys::XLogInsert(pg_sys::RmgrIds::RM_XLOG_ID as u8, pg_sys::XLOG_NOOP as u8);
        pg_sys::XLogFlush(end);
    }
}

/// By the checkpointer's account, which follows a reload even in the middle of
/// our statement. Until it has given one, by our own setting.
fn has_synchronous_standbys() -> bool {
    // SAFETY: an unlocked read of one byte, as in SyncRepWaitForLSN, and a read
    // of a setting that is null or a C string.
    unsafe {
        let status = (&raw const (*pg_sys::WalSndCtl).sync_standbys_status).read_volatile();
        match u32::from(status) {
            0 => pg_sys::SyncRepStandbyNames.as_ref().is_some_and(|&first| first != 0),
            status => status & pg_sys::SYNC_STANDBY_DEFINED != 0,
        }
    }
}

/// The timeline being written, which each promotion changes. On a standby, the one
/// being replayed.
pub fn timeline() -> u32 {
    let mut timeline = 0;
    // SAFETY: both read shared memory. The first is constant once recovery has ended.
    unsafe {
        match pg_sys::RecoveryInProgress() {
            false => timeline = pg_sys::GetWALInsertionTimeLine(),
            true => _ = pg_sys::GetXLogReplayRecPtr(&mut timeline),
        }
    }
    timeline
}

/// The time, by the old primary's clock, of the last commit that was replayed
/// before promotion. Forgotten at a restart.
pub fn last_replayed_ms() -> Option<i64> {
    // SAFETY: callable at any time.
    let time = unsafe { pg_sys::GetLatestXTime() };
    (time != 0).then(|| Timestamp(time).ms())
}
