"""Kills, promotes and moves the clock of a server at random, then checks every value it gave."""

import argparse
import sys

from tools.chaos import sabotage
from tools.chaos.campaign import PAUSE, Campaign
from tools.chaos.fleet import FleetCampaign
from tools.chaos.history import check, check_readings
from tools.sandbox import Sandbox


def report(title: str, campaign: Campaign) -> bool:
    """Prints what a campaign found, and tells whether all was well."""
    verdict = check(campaign.history)
    kinds = ", ".join(f"{count} {name}" for name, count in sorted(campaign.faults.items()))
    print(f"{title}, {campaign.faults.total()} faults: {kinds}")
    print(f"{campaign.ids:,} IDs and {verdict.values - campaign.ids:,} counter values")
    print(f"{campaign.early_marks:,} marks were seen to be raised early, just before a fault")
    print(f"{verdict.duplicates:,} duplicates, {verdict.out_of_order:,} out of order")
    cursors = check_readings(campaign.readings)
    live = sum(reading.read_live for reading in campaign.readings)
    print(f"{cursors.rows:,} rows were due to cursors, which read {live:,} amid the faults")
    print(f"{campaign.feed.recovered:,} prepared transactions outlived a fault")
    print(f"{cursors.missed:,} rows missed, {cursors.out_of_order:,} out of order", flush=True)
    failures = [verdict.duplicates, verdict.out_of_order, cursors.missed, cursors.out_of_order]
    if isinstance(campaign, FleetCampaign):
        mover, follower = campaign.mover, campaign.follower
        print(f"{mover.reshards:,} reshardings took {mover.calls:,} calls")
        print(f"{mover.differences:,} rows differed in {mover.comparisons:,} comparisons")
        print(f"{follower.subscribers:,} subscribers were compared {follower.comparisons:,} times")
        print(f"{follower.differences:,} rows differed there, or came twice")
        failures += [mover.differences, follower.differences]
    return not any(failures)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=200, help="at least this many faults")
    parser.add_argument("--ids", type=int, default=50_000_000, help="at least this many IDs")
    parser.add_argument("--pause", type=float, default=PAUSE, help="seconds between calls")
    parser.add_argument("--seed", type=int, default=1, help="chooses the faults")
    parser.add_argument("--only", choices=["margin", "fleet"], help="run one of the two campaigns")
    parser.add_argument("--worker-count", type=int, help="give the fleet a range")
    parser.add_argument("--without", choices=sabotage.EDITS, help="take this protection out")
    options = parser.parse_args()
    if options.faults < 1:
        parser.error("--faults must be at least 1")
    if options.worker_count is not None and not 1 <= options.worker_count <= 15:
        parser.error("--worker-count must be from 1 to 15")

    is_well = True
    for name in [options.only] if options.only else ["margin", "fleet"]:
        with Sandbox() as sandbox:
            if options.without:
                sabotage.install_without(options.without, sandbox)
            if name == "margin":
                campaign = Campaign(sandbox, options.seed)
            else:
                campaign = FleetCampaign(sandbox, options.seed, options.worker_count)
            campaign.run(options.faults, options.ids, options.pause)
        is_well &= report(f"PostgreSQL {sandbox.version}, the {name} campaign", campaign)
    sys.exit(0 if is_well else 1)


if __name__ == "__main__":
    main()
