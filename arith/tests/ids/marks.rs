//! When a mark is raised, and which record an ID waits for.

use crate::common::{START_MS, layout};
use snowflake_arith::ids::{Cover, Covers, History, Kind, Mark, ServerMarks, Stamp};

#[test]
fn a_stamp_is_stored_as_every_release_stores_it() {
    let (stamp, stored) = (Stamp::new(0x1234_5678_9abc, 3), 0x8001_9234_5678_9abc_u64 as i64);
    assert_eq!((stamp.pack(), Stamp::unpack(stored)), (stored, Some(stamp)));
    assert_eq!([0, 32].map(Stamp::unpack), [None, None]);
}

#[test]
fn only_a_mark_of_our_own_is_raised_early() {
    let (layout, ours) = (&layout("twitter"), Stamp::new(1, 1));
    let bound = Mark::bound_for(0, START_MS, layout);
    let wants = |stamp, later_ms| {
        let (mark, now_ms) = (Mark { bound, stamp, reached_ms: None }, START_MS + later_ms);
        mark.wants_raising(layout.floor(now_ms).unwrap(), now_ms, layout, ours)
    };
    assert_eq!([249, 250, 1001].map(|ms| wants(Some(ours), ms)), [false, true, true]);
    assert_eq!([249, 250, 1001].map(|ms| wants(None, ms)), [false, false, true]);
}

/// Steady IDs under marks that each take `delay_ms` to become durable. Returns how
/// many of them had to wait, after the first second, and how many marks were written.
fn stalls_and_marks(layout_text: &str, delay_ms: i64) -> (usize, usize) {
    let (layout, stamp) = (&layout(layout_text), Stamp::new(1, 1));
    let (mut history, mut mark, mut latest) =
        (History::default(), Mark::default(), Cover::default());
    let (mut stalls, mut marks) = (0, 0);
    for now_ms in (START_MS..START_MS + 60_000).step_by(5) {
        let id = layout.floor(now_ms).unwrap();
        if mark.wants_raising(id, now_ms, layout, stamp) {
            let bound = Mark::bound_for(id, now_ms, layout);
            // The time of writing serves as the LSN.
            let cover = Cover { bound, lsn: now_ms as u64 };
            history.record(latest, cover);
            (mark, latest, marks) =
                (Mark { bound, stamp: Some(stamp), reached_ms: None }, cover, marks + 1);
        }
        let needed = history.up_to(latest).earliest_for(id).unwrap();
        stalls += usize::from(needed.lsn as i64 + delay_ms > now_ms && now_ms > START_MS + 1000);
    }
    (stalls, marks)
}

#[test]
fn steady_ids_never_wait_unless_a_flush_takes_most_of_a_second() {
    assert_eq!(stalls_and_marks("twitter", 750), (0, 240));
    assert!(stalls_and_marks("twitter", 800).0 > 0);
    assert_eq!(stalls_and_marks("sonyflake", 700), (0, 240));
    assert_eq!(stalls_and_marks("baidu time=31 worker=19", 950), (0, 60));
}

#[test]
fn a_history_forgets_the_stalest_mark_and_one_that_something_else_wrote() {
    let cover = |n: u64| Cover { bound: n as i64, lsn: n };
    let mut history = History::default();
    for database in 0..129 {
        history.record(cover(10 * database + 1), cover(10 * database + 2));
    }
    assert_eq!(history.up_to(cover(2)), Covers::only(cover(2)));
    assert_eq!(history.up_to(cover(12)).earliest_for(11), Some(cover(11)));
    assert_eq!(history.up_to(cover(13)).earliest_for(11), Some(cover(13)));
    assert_eq!(history.up_to(cover(12)).earliest_for(13), None);
}

#[test]
fn the_servers_mark_is_flushed_rarely_and_covers_every_id_in_any_boot() {
    let (layout, boot, next_boot) = (layout("twitter"), [1; 16], [2; 16]);
    let (mut marks, mut on_disk) = (ServerMarks::default(), Vec::new());
    let (mut flushed, mut flushes) = (0, 0);
    for now_ms in (START_MS..START_MS + 100_000).step_by(250) {
        let bound = layout.ceiling(now_ms + 1000);
        let near = Mark { bound, stamp: Some(Stamp::new(9, 2)), reached_ms: Some(now_ms) };
        if let Some(far) = marks.raise(Kind::Gene, &layout, near, flushed) {
            (on_disk, flushed, flushes) = (marks.to_bytes(boot), far, flushes + 1);
        }
        let read = |bytes: &[u8], boot| ServerMarks::from_bytes(bytes, boot).unwrap();
        assert_eq!(read(&marks.to_bytes(boot), boot).get(Kind::Gene), near);
        let far = read(&on_disk, next_boot).get(Kind::Gene).bound;
        assert!((bound..=layout.ceiling(now_ms + 31_000)).contains(&far));
        assert_eq!(read(&on_disk, next_boot).get(Kind::Plain), Mark::default());
    }
    assert_eq!(flushes, 4);

    assert_eq!(on_disk.len(), ServerMarks::LEN);
    on_disk[40] ^= 1;
    assert_eq!([&on_disk[..], &[]].map(|bytes| ServerMarks::from_bytes(bytes, boot)), [None; 2]);
}
