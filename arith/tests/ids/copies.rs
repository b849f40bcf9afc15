//! Telling a copy from a restart, a promotion and an upgrade.

use snowflake_arith::ids::{Directory, Lineage, Maker, Origin, Twin, Workers, origin};

const HERE: Directory = Directory { system: 7, inode: 100, born_ns: 5000 };
const THERE: Directory = Directory { inode: 200, ..HERE };
const OTHER_SYSTEM: Directory = Directory { system: 8, ..THERE };

fn maker(directory: Directory, worker: i64, timeline: u32) -> Maker {
    let address = format!("db{}:5432", directory.inode);
    let workers = Workers::only(worker);
    Maker { directory, workers, timeline, is_displaced: Some(false), major: Some(17), address }
}

fn alone(maker: Maker) -> Origin {
    Origin { maker, twin: None }
}

fn twin(address: &str, worker: i64) -> Option<Twin> {
    Some(Twin { address: address.into(), workers: Workers::only(worker) })
}

/// The twin of a server with its whole history, if it collides.
fn find_twin(
    us: &Maker,
    records: &[&Origin],
    is_inherited: bool,
    acceptance: Option<&Origin>,
) -> Option<Twin> {
    let lineage = (1..us.timeline).fold(Lineage::FIRST, |lineage, _| lineage.promoted(0));
    origin::find_twin(us, &lineage, records, is_inherited, acceptance)
        .filter(|twin| twin.collides_with(us))
}

#[test]
fn a_copy_is_another_directory_that_has_not_changed_its_place() {
    let stored = alone(maker(HERE, 1, 1));
    let range = |first, count| Maker { workers: Workers { first, count }, ..maker(THERE, 1, 1) };
    for (case, us, is_inherited, is_copy) in [
        ("a restart", maker(HERE, 1, 1), false, false),
        ("a new host", Maker { address: "new:1".into(), ..maker(HERE, 1, 1) }, false, false),
        ("recovery in place", maker(HERE, 1, 2), false, false),
        ("no time of birth", maker(Directory { born_ns: 0, ..HERE }, 1, 1), false, false),
        ("a promotion", maker(THERE, 1, 2), false, false),
        ("pg_upgrade --swap", maker(OTHER_SYSTEM, 1, 1), false, false),
        ("then a failover", Maker { major: Some(18), ..maker(OTHER_SYSTEM, 1, 2) }, false, false),
        ("a new worker ID", maker(THERE, 2, 1), false, false),
        ("a new range", range(2, 3), false, false),
        ("a range that overlaps", range(0, 3), false, true),
        ("a copy", maker(THERE, 1, 1), false, true),
        ("the same inode elsewhere", maker(Directory { born_ns: 1, ..HERE }, 1, 1), false, true),
        ("a copy of a promoted standby", maker(THERE, 1, 2), true, true),
        ("the same, in the old primary's directory", maker(HERE, 1, 2), true, true),
        ("pg_createsubscriber", maker(OTHER_SYSTEM, 1, 2), false, true),
        ("the same, with a new worker ID", maker(OTHER_SYSTEM, 2, 2), false, false),
    ] {
        let expected = twin("db100:5432", 1).filter(|_| is_copy);
        assert_eq!(find_twin(&us, &[&stored], is_inherited, None), expected, "{case}");
    }
}

#[test]
fn a_record_from_before_the_worker_id_counts_for_want_of_a_later_one() {
    let (early, later) = (alone(maker(HERE, -1, 1)), alone(maker(HERE, 1, 1)));
    let us = maker(THERE, 2, 1);
    assert_eq!(find_twin(&us, &[&early], false, None), twin("db100:5432", -1));
    assert_eq!(find_twin(&us, &[&early, &later], false, None), None);
    assert_eq!(find_twin(&maker(HERE, 2, 1), &[&early], false, None), None);
}

#[test]
fn a_twin_stays_on_record_until_it_is_accepted_or_the_worker_id_changes() {
    let us = maker(THERE, 1, 2);
    let record = Origin { maker: us.clone(), twin: twin("db100:5432", 1) };
    let found = |us: &Maker, accepted: Option<Maker>| {
        find_twin(us, &[&record], false, accepted.map(alone).as_ref())
    };
    assert_eq!(found(&us, None), record.twin);
    assert_eq!(found(&us, Some(us.clone())), None);
    assert_eq!(found(&maker(THERE, 2, 2), None), None);
    assert_eq!(found(&maker(THERE, 1, 3), None), None, "a promotion is never refused");
    for stale in [maker(HERE, 1, 2), maker(THERE, 2, 2), maker(THERE, 1, 1)] {
        assert_eq!(found(&us, Some(stale)), record.twin);
    }
    // A copy of it is a copy, though it has the acceptance among its files.
    let third = maker(Directory { inode: 300, ..HERE }, 1, 2);
    assert_eq!(found(&third, Some(us)), twin("db200:5432", 1));
}

#[test]
fn a_copy_that_goes_back_to_its_originals_worker_id_is_one_again() {
    let us = maker(THERE, 9, 1);
    let twin_on_record =
        origin::find_twin(&us, &Lineage::FIRST, &[&alone(maker(HERE, 1, 1))], false, None);
    let record = Origin { maker: us, twin: twin_on_record };
    assert_eq!(record.rival(), None);
    assert_eq!(find_twin(&maker(THERE, 8, 1), &[&record], false, None), None);
    assert_eq!(find_twin(&maker(THERE, 1, 1), &[&record], false, None), twin("db100:5432", 1));
}

#[test]
fn either_record_can_clear_the_promoted_standby_of_an_accepted_subscriber() {
    let (publisher, accepted) = (alone(maker(HERE, 1, 1)), alone(maker(OTHER_SYSTEM, 1, 2)));
    let promoted = maker(Directory { inode: 300, ..OTHER_SYSTEM }, 1, 3);
    for records in [[&accepted, &publisher], [&publisher, &accepted]] {
        assert_eq!(find_twin(&promoted, &records, false, None), None);
    }
    assert_eq!(find_twin(&promoted, &[&publisher], false, None), twin("db100:5432", 1));
}

#[test]
fn a_server_that_has_used_its_timeline_may_move_its_wal() {
    let (idle, us) = (alone(maker(HERE, 1, 1)), maker(THERE, 1, 2));
    assert_eq!(find_twin(&us, &[&alone(us.clone()), &idle], true, None), None);
}

/// Over all ways to skip timelines in four promotions, and to lose the history in a fifth.
#[test]
fn a_standby_without_its_parents_history_has_another_place_or_is_refused() {
    let (mut collisions, mut cleared) = (0, 0);
    for (count, skips) in (1..=4).flat_map(|count| (0..243).map(move |skips| (count, skips))) {
        let workers = Workers { first: 1, count };
        let skipped = |nth| skips / 3_u32.pow(nth) % 3;
        let parent = (0..4).fold(Lineage::FIRST, |lineage, nth| lineage.promoted(skipped(nth)));
        let child = Lineage::parse("", parent.timeline).promoted(skipped(4));
        let on = |directory, lineage: &Lineage| {
            let is_displaced = Some(lineage.is_displaced(workers));
            Maker { workers, is_displaced, ..maker(directory, 1, lineage.timeline) }
        };
        let is_refused = |records: &[&Origin]| {
            origin::find_twin(&on(THERE, &child), &child, records, false, None).is_some()
        };
        let [earlier, parents] = [&Lineage::FIRST, &parent].map(|it| alone(on(HERE, it)));
        let collides = child.lane() == parent.lane()
            || (count > 1 && workers.on(&child) == workers.on(&parent));
        assert!(is_refused(&[&earlier, &parents]) || !collides, "{parent:?}");
        assert!(is_refused(&[&earlier, &parents]) == collides || count > 2, "{parent:?}");
        assert!(is_refused(&[&earlier]), "nothing says where the parent was");
        assert!(!is_refused(&[&earlier, &alone(on(THERE, &child))]), "it has been cleared before");
        collisions += u32::from(collides);
        cleared += u32::from(!is_refused(&[&parents]));
    }
    assert!(collisions > 100 && cleared > 100);
}

#[test]
fn what_the_records_must_say_of_a_timeline_whose_history_is_lost() {
    let (own, child) = (Lineage::parse("", 3), Lineage::parse("", 3).promoted(0));
    for (said, is_it_refused, is_child_refused) in [
        (&[None][..], false, true),
        (&[Some(false)], false, false),
        (&[None, Some(false)], false, false),
        (&[Some(true)], true, true),
        (&[None, Some(true)], true, true),
        (&[Some(true), Some(false)], true, true),
    ] {
        let record = |&is_displaced| alone(Maker { is_displaced, ..maker(HERE, 1, 3) });
        let records = Vec::from_iter(said.iter().map(record));
        let is_refused = |directory, lineage: &Lineage| {
            let us = maker(directory, 1, lineage.timeline);
            origin::find_twin(&us, lineage, &Vec::from_iter(&records), false, None).is_some()
        };
        assert_eq!(is_refused(HERE, &own), is_it_refused, "{said:?}");
        assert_eq!(is_refused(THERE, &child), is_child_refused, "{said:?}");
    }
}

#[test]
fn the_stored_form() {
    for (is_displaced, twin, standing) in [
        (false, None, "alone 1 17 regular"),
        (true, None, "alone 1 17 displaced"),
        (false, twin("a:1", 5), "copied-from a:1 1 17 regular 5 1"),
        (true, twin("a:1", -1), "copied-from a:1 1 17 displaced -1 1"),
    ] {
        let origin =
            Origin { maker: Maker { is_displaced: Some(is_displaced), ..maker(HERE, 3, 2) }, twin };
        let text = format!("7 100 5000 3 2 db100:5432 {standing}");
        assert_eq!(origin.to_string(), text);
        assert_eq!(Origin::parse(format!("{text} and more").as_bytes()), Some(origin));
        assert_eq!(Origin::parse(&text.as_bytes()[..20]), None);
    }
}

#[test]
fn the_form_that_0_2_0_stored() {
    let maker = Maker { is_displaced: None, major: None, ..maker(HERE, 3, 2) };
    for (standing, twin) in
        [("alone", None), ("copied-from a:1", twin("a:1", 3)), ("promoted-from a:1", None)]
    {
        let text = format!("7 100 5000 3 2 db100:5432 {standing}");
        assert_eq!(Origin::parse(text.as_bytes()), Some(Origin { maker: maker.clone(), twin }));
    }
}
