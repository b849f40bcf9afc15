"""A short chaos run, and proof that its checker can fail."""

import pytest

from tools.chaos import sabotage
from tools.chaos.campaign import Campaign
from tools.chaos.fleet import FleetCampaign
from tools.chaos.history import Batch, Reading, ReadingVerdict, Verdict, check, check_readings
from tools.system import REPOSITORY

SHORT = {"faults": 12, "ids": 500_000, "pause": 0.08}


def assert_all_was_well(campaign):
    verdict = check(campaign.history)
    assert (verdict.duplicates, verdict.out_of_order) == (0, 0)
    cursors = check_readings(campaign.readings)
    assert (cursors.missed, cursors.out_of_order) == (0, 0)
    assert sum(reading.read_live for reading in campaign.readings) > 1000


def test_a_short_campaign(box):
    campaign = Campaign(box, seed=7)
    campaign.run(**SHORT)
    assert len(campaign.faults) == 8
    assert campaign.early_marks > 0
    assert check(campaign.history).values > 500_000
    assert_all_was_well(campaign)


@pytest.mark.slow
@pytest.mark.once
def test_a_short_campaign_with_split_brains(box):
    campaign = FleetCampaign(box, seed=7)
    campaign.run(**SHORT)
    assert campaign.faults["split_brain"] == 4
    assert campaign.mover.calls > campaign.mover.reshards > 0
    assert campaign.follower.comparisons > 0
    assert campaign.mover.differences == campaign.follower.differences == 0
    assert_all_was_well(campaign)


@pytest.mark.once
@pytest.mark.slow
def test_the_same_campaign_finds_duplicates_without_lanes(spare_box):
    sabotage.install_without("lanes", spare_box)
    campaign = FleetCampaign(spare_box, seed=7)
    campaign.run(**SHORT)
    assert check(campaign.history).duplicates > 0


def test_each_protection_that_can_be_taken_out_is_still_in_its_place():
    for edits in sabotage.EDITS.values():
        for file, protection, _ in edits:
            assert (REPOSITORY / file).read_text().count(protection) == 1


def test_the_checker_tells_overlap_from_disorder_and_repeats():
    first = Batch("a", 0, 2, [1, 3, 9])
    assert check([first, Batch("a", 1, 3, [2, 4]), Batch("b", 5, 6, [1])]) == Verdict(6, 0, 0)
    assert check([first, Batch("a", 1, 3, range(8, 11))]) == Verdict(6, 1, 0)
    assert check([first, Batch("a", 3, 4, [2, 10])]) == Verdict(5, 0, 1)
    assert check([Batch("a", 0, 1, [5, 5, 4])]) == Verdict(3, 1, 2)
    assert check([first, Batch("a", 3, 4, [2, 3], era=1)]) == Verdict(5, 1, 0)
    assert check([first, Batch("a", 3, 4, [2], database="b")]) == Verdict(4, 0, 1)
    assert check([first, Batch("a", 3, 4, [2], database="b", server=1)]) == Verdict(4, 0, 0)


def test_the_checker_of_cursors_tells_a_missed_row_from_a_lost_one():
    assert check_readings([Reading({1, 3}, [1, 2, 3])]) == ReadingVerdict(2, 0, 0)
    assert check_readings([Reading({1, 2, 3}, [1, 3]), Reading({4}, [])]) == ReadingVerdict(4, 2, 0)
    assert check_readings([Reading({1, 2, 3}, [1, 3, 3, 2])]) == ReadingVerdict(3, 0, 2)
