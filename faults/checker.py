"""The guarantees, each as a function from the evidence to its violations. Nothing here imports the product."""

import json
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from itertools import pairwise
from typing import TYPE_CHECKING, Any

from faults.ledger import RECEIVERS, TRIGGER_SECONDS, TRIGGERS

if TYPE_CHECKING:
    from faults.evidence import Evidence

FINAL = {"done", "skipped", "aborted", "error", "expired"}
RULES: list[Callable[["Evidence"], Iterator[str]]] = []


def rule(function: Callable[["Evidence"], Iterator[str]]) -> Callable[["Evidence"], Iterator[str]]:
    RULES.append(function)
    return function


def check(evidence: "Evidence") -> dict[str, list[str]]:
    """The violations of each rule that has any."""
    return {each.__name__: found for each in RULES if (found := list(each(evidence)))}


@rule
def accepted_jobs_end(evidence: "Evidence") -> Iterator[str]:
    roots = {root["id"]: root for root in evidence.tables["roots"]}
    yield from (f"accepted job {job} is gone" for _, job, _ in evidence.ledger["accepted"] if job not in roots)
    yield from (f"job {job} is still {root['status']}" for job, root in roots.items() if root["status"] not in FINAL)
    for seed in _repeated(root["seed"] for root in roots.values() if root["seed"]):
        yield f"request {seed} made more than one job"
    for job, runs in Counter(job for _, job, _ in evidence.ledger["began"]).items():
        if job in roots and runs > roots[job]["max_attempts"]:
            yield f"job {job} ran {runs} times"


@rule
def statuses_match_a_recount(evidence: "Evidence") -> Iterator[str]:
    opened, leaves = defaultdict(list), defaultdict(dict)
    for source in evidence.tables["sources"]:
        opened[source["parent"], source["parent_run"]].append(source)
    for leaf in evidence.tables["leaves"]:
        leaves[leaf["source"]][leaf["receiver"], leaf["seq"]] = leaf

    def of_scenario(name: str, job: Any) -> str:
        sources = [source["status"] for source in opened.get((name, job["run"]), ())]
        if job["own_status"] not in FINAL:
            return job["own_status"]
        return "running" if len(sources) < job["children"] or "running" in sources else _worst(job, sources)

    def of_source(source: Any) -> str:
        if source["own_status"] not in FINAL:
            return "error" if source["orphaned"] else "running"
        detail, below = json.loads(source["detail"]), leaves[source["id"]]
        sent = set(range(source["children"])) - set(detail.get("unsent", ()))
        expected = (below.get((receiver, seq)) for receiver in detail["receivers"] for seq in sent)
        if not all(leaf and leaf["status"] in FINAL for leaf in expected):
            return "running"
        return _worst(source, [leaf["status"] for leaf in below.values()])

    for name, job in _jobs(evidence):
        recount = of_source(job) if name.count("-") == 1 else of_scenario(name, job)
        if recount != job["status"] and not (job.get("overdue") and job["status"] == "error"):
            yield f"job {name} is {job['status']}, and a recount gives {recount}"


@rule
def nothing_is_done_early(evidence: "Evidence") -> Iterator[str]:
    published = {source: (channel, count) for _, _, source, channel, count in evidence.ledger["published"]}
    successes, endings = defaultdict(list), defaultdict(list)
    for at, source, receiver, seq, _, outcome, opened, _ in evidence.ledger["handled"]:
        if outcome != "error":
            successes[source, receiver, seq].append((at, opened))
    for at, job, source in evidence.ledger["ended"]:
        endings[job].append((at, source))

    def earliest(runs: Iterable[tuple[float, str | None]]) -> float:
        """When one of a job's runs had first ended, along with all that it published."""
        return min((max(at, complete(source)) if source else at for at, source in runs), default=math.inf)

    @cache
    def complete(source: str) -> float:
        channel, count = published[source]
        return max(earliest(successes[source, each, seq]) for each in RECEIVERS[channel] for seq in range(count))

    for job, at in evidence.first_done.items():
        if earliest(endings[job]) > at + 0.001:  # Kafka's times are cut to the millisecond.
            yield f"job {job} was published as done while its work was outstanding"


@rule
def messages_arrive_or_are_reported_lost(evidence: "Evidence") -> Iterator[str]:
    outcomes = {(entry[1], entry[2], entry[3]): entry[5] for entry in evidence.ledger["handled"]}
    names = {source["id"]: source["path"].rpartition("/")[2] for source in evidence.tables["sources"]}
    roots, lost = {root["id"]: root["status"] for root in evidence.tables["roots"]}, set()
    for leaf in evidence.tables["leaves"]:
        message = names[leaf["source"]], leaf["receiver"], leaf["seq"]
        if leaf["own_status"] == "error" and "was lost" in leaf["detail"]:
            lost.add(message)
        elif leaf["own_status"] in FINAL and leaf["own_status"] != outcomes.get(message):
            yield f"{message} ended {leaf['own_status']} {leaf['detail']}; its handler noted {outcomes.get(message)}"
    for _, root, source, channel, count in evidence.ledger["published"]:
        for receiver in RECEIVERS[channel]:
            missing = {(source, receiver, seq) for seq in range(count) if (source, receiver, seq) not in outcomes}
            if missing and not (missing <= lost and roots.get(root) == "error"):
                yield f"{len(missing)} messages of job {root} never reached {receiver}, and it does not say so"


@rule
def keys_keep_their_order(evidence: "Evidence") -> Iterator[str]:
    """Work may be repeated, but none begins before all that is ahead of it has been done once."""
    lines = defaultdict(dict)
    for _, _, receiver, seq, key, *_ in evidence.ledger["handled"]:
        lines[receiver, key].setdefault(seq)
    for _, step, task, key in evidence.ledger["stepped"]:
        lines[step, key].setdefault(task)
    for (handler, key), firsts in lines.items():
        if late := [(one, other) for one, other in pairwise(firsts) if one > other]:
            yield f"{handler} took {late[0][0]} before {late[0][1]} of key {key}"


@rule
def no_key_ends_on_an_old_message(evidence: "Evidence") -> Iterator[str]:
    """A process that was frozen may finish the one message of each key that it had in hand, and no more."""
    lines, thaws = defaultdict(list), defaultdict(list)
    for at, pid in evidence.ledger["thawed"]:
        thaws[pid].append(at)
    for at, _, receiver, seq, key, *_, pid in evidence.ledger["handled"]:
        lines[receiver, key].append((seq, pid, sum(at > thaw for thaw in thaws[pid])))
    for (receiver, key), line in lines.items():
        highest = max(line)[0]
        after = line[max(index for index, entry in enumerate(line) if entry[0] == highest) + 1 :]
        lives = [entry[1:] for entry in after]
        if _repeated(lives) or not all(thawed for _, thawed in lives):
            yield f"{receiver} handled {[entry[0] for entry in after]} of key {key} after its last, {highest}"


@rule
def tasks_pass_every_step(evidence: "Evidence") -> Iterator[str]:
    statuses, passed = dict(map(tuple, evidence.tables["tasks"])), {tuple(e[1:3]) for e in evidence.ledger["stepped"]}
    for _, task, fate in evidence.ledger["registered"]:
        seen = statuses.get(task), ("check", task) in passed, ("post", task) in passed
        if seen != (("error", True, False) if fate == "bad" else ("done", True, True)):
            yield f"{fate} task {task} is {seen[0]}; checked: {seen[1]}, posted: {seen[2]}"


@rule
def resources_have_one_holder(evidence: "Evidence") -> Iterator[str]:
    stored, takes = {row["id"]: row for row in evidence.tables["resources"]}, defaultdict(list)
    for _, resource, lease, attempt, at, seconds in evidence.ledger["took"]:
        takes[resource].append((attempt, at, at + seconds, lease))
    for resource, held in takes.items():
        for (attempt, _, until, _), (following, since, _, _) in pairwise(sorted(held)):
            if attempt == following or since < until - 0.001:
                yield f"resource {resource} was taken while another lease on it ran"
    for _, resource, lease in evidence.ledger["finished"]:
        if lease != max(takes[resource])[3] or stored[resource]["result"] != json.dumps(lease):
            yield f"resource {resource} was finished by a take that no longer held it"
    for _, resource in evidence.ledger["added"]:
        if resource not in stored or stored[resource]["status"] != "processed":
            yield f"resource {resource} was never processed"


@rule
def moments_fire_once(evidence: "Evidence") -> Iterator[str]:
    jobs = Counter((root["trigger"], root["scheduled"]) for root in evidence.tables["roots"] if root["trigger"])
    step = TRIGGER_SECONDS * 1_000_000
    for name in TRIGGERS:
        firings = {row["scheduled"]: row for row in evidence.tables["firings"] if row["name"] == name}
        times = {kind: at for at, trigger, kind in evidence.ledger["trigger"] if trigger == name}
        if not times:
            continue
        for moment in range(math.ceil(times["enabled"] * 1e6 / step) * step, int(times["ending"] * 1e6), step):
            if moment not in firings:
                yield f"moment {moment} of {name} has no record"
        for moment in firings.keys() | {moment for trigger, moment in jobs if trigger == name}:
            result = firings[moment]["result"] if moment in firings else "unrecorded"
            if jobs[name, moment] != (result == "started"):
                yield f"moment {moment} of {name} is {result}, and has {jobs[name, moment]} jobs"
    for trigger, moment in _repeated(tuple(entry[1:3]) for entry in evidence.ledger["fired"]):
        yield f"moment {moment} of {trigger} ran twice"


@rule
def the_status_topic_matches(evidence: "Evidence") -> Iterator[str]:
    unmatched = set(evidence.published)
    for name, job in _jobs(evidence):
        unmatched.discard(name)
        if (published := evidence.published.get(name)) != (job["version"], job["status"]):
            yield f"job {name} is {job['status']} at version {job['version']}, and the topic has {published}"
    yield from (f"job {name} is on the topic and not in the database" for name in unmatched)


@rule
def bad_records_are_kept(evidence: "Evidence") -> Iterator[str]:
    kept, sent = set(map(tuple, evidence.tables["rejected"])), {tuple(e[1:]) for e in evidence.ledger["garbage"]}
    yield from (f"bad record {place} was not kept" for place in sent - kept)


@rule
def services_come_back(evidence: "Evidence") -> Iterator[str]:
    yield from (what for _, what in evidence.ledger["broken"])


def _jobs(evidence: "Evidence") -> Iterator[tuple[str, Any]]:
    yield from ((job["id"], job) for table in ("roots", "sources") for job in evidence.tables[table])
    yield from ((f"{job['source']}-{job['seq']}-{job['receiver']}", job) for job in evidence.tables["leaves"])


def _worst(job: Any, children: list[str]) -> str:
    if job["own_status"] == "error" or "error" in children or "expired" in children:
        return "error"
    return "aborted" if "aborted" in children else job["own_status"]


def _repeated(items: Iterable[Any]) -> list[Any]:
    return [item for item, times in Counter(items).items() if times > 1]
