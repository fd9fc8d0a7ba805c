"""A tree that is folded in memory, and what a recount expects of it."""

import json
from collections import Counter

from anabranch.schemas.jobs.counters import count
from anabranch.schemas.jobs.fold import Forest, fold
from anabranch.schemas.jobs.ids import JobId, RootRef, locate
from anabranch.schemas.jobs.operator_actions import amend
from anabranch.schemas.jobs.reports import to_report
from anabranch.schemas.jobs.status import STATUSES
from anabranch.schemas.jobs.tree import Leaf, Root
from anabranch.schemas.kafka.events import parse_events
from support.histories import recount


def as_record(root, batch):
    return json.dumps([e | {"root": str(RootRef(root, e["root"]))} for e in batch]).encode()


def parse(root, batch):
    events, problems = parse_events(as_record(root, batch))
    assert problems == []
    return events


def expected(root, events):
    def job_id(key):
        return JobId(*locate(str(RootRef(root, key[0])), key[1]).id[:2], *key[2:]) if key else JobId(root)

    return {job_id(key): value for key, value in recount(events).items()}


class Memory:
    """A whole tree, folded with no database."""

    def __init__(self):
        self.root = Root(JobId(1), status="running", version=1)
        self.forest = Forest(roots={1: self.root})

    def apply(self, batch):
        upkeep = [amend(self.forest, self.root, change, None) for change in ("account", "review")]
        folded = fold(self.forest, [to_report(event, 0, None) for event in parse(1, batch)] + upkeep)
        for report in folded.fresh:
            for seq, *_ in report.rows:
                job = JobId(1, report.place.id.source, report.receiver, seq)
                assert job not in self.forest.leaves
                self.forest.leaves[job] = Leaf(job, report.outcome, report.outcome.status, 1)

    def state(self):
        nodes = self.root, *self.forest.sources.values(), *self.forest.leaves.values()
        return {n.id: (n.status, +Counter({each: count(n.descendants, each) for each in STATUSES})) for n in nodes}
