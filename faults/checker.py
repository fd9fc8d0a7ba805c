"""The guarantees, each as a function from the evidence to its violations. Nothing here imports the product."""

import json
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from itertools import pairwise
from typing import TYPE_CHECKING, Any

from faults.ledger import DEADLINE, OBSERVED, PAGE, RECEIVERS, TRIGGER_SECONDS, TRIGGERS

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
    retries = Counter(job for _, job, action in evidence.ledger["operated"] if action in ("retry", "rerun"))
    for job, runs in Counter(job for _, job, _ in evidence.ledger["began"]).items():
        if job in roots and runs > roots[job]["max_attempts"] * (1 + retries[job]):
            yield f"job {job} ran {runs} times"


@rule
def jobs_run_on_their_version(evidence: "Evidence") -> Iterator[str]:
    """A job that was moved to another version while it waited is judged by its last run, if that ended it."""
    releases = defaultdict(list)
    for _, job, release in evidence.ledger["began"]:
        releases[job].append(release)
    for root in (each for each in evidence.tables["roots"] if each["flow"] != OBSERVED):
        ran = releases[root["id"]] if root["moved_from"] is None else releases[root["id"]][-1:]
        judged = root["moved_from"] is None or root["own_status"] == "done"
        if judged and (others := set(ran) - {root["versions_deadline"] - DEADLINE}):
            yield f"job {root['id']} ran on release {others.pop()}, which is not its version"


@rule
def statuses_match_a_recount(evidence: "Evidence") -> Iterator[str]:
    opened, leaves, runs = defaultdict(list), defaultdict(dict), {name: job.get("run") for name, job in _jobs(evidence)}
    for source in evidence.tables["sources"]:
        opened[source["parent"]].append(source)
    for leaf in evidence.tables["leaves"]:
        leaves[leaf["source"]][leaf["receiver"], leaf["seq"]] = leaf

    def of_scenario(name: str, job: Any) -> str:
        own, sources = _own_status(job, job["own_status"]), opened.get(name, [])
        if own not in FINAL:
            return own
        statuses = [source["status"] for source in sources]
        unheard_of = not job["held"] and sum(each["parent_run"] == job["run"] for each in sources) < job["children"]
        return "running" if unheard_of or "running" in statuses else _worst(own, statuses)

    def of_source(source: Any) -> str:
        earlier, below = source["parent_run"] < runs.get(source["parent"], 0), leaves[source["id"]]
        statuses, reported = [leaf["status"] for leaf in below.values()], source["own_status"]
        if reported in FINAL:
            reported = "skipped" if earlier and reported in ("error", "aborted") else reported
        elif source["drained"]:
            reported = json.loads(source["drained"])[0]
        elif source["orphaned"] and not earlier and not source["resolved"]:
            reported = "error"
        own = _own_status(source, reported)
        if own in ("error", "aborted") and (source["held"] or source["own_status"] not in FINAL):
            return _worst(own, statuses)
        detail = json.loads(source["detail"] or "{}")
        sent = set(range(0 if source["held"] else source["children"])) - set(detail.get("unsent", ()))
        heard = all((receiver, seq) in below for receiver in detail.get("receivers", ()) for seq in sent)
        return _worst(own, statuses) if heard and {own, *statuses} <= FINAL else "running"

    for name, job in _jobs(evidence):
        recount = of_source(job) if name.count("-") == 1 else of_scenario(name, job)
        if recount != job["status"] and not (job.get("overdue") and job["status"] == "error"):
            yield f"job {name} is {job['status']}, and a recount gives {recount}"


@rule
def nothing_is_done_early(evidence: "Evidence") -> Iterator[str]:
    """A job is complete when one of its runs has ended, along with all that this run and those before it published."""
    messages, opened_by = _messages(evidence), defaultdict(list)
    for name, (owner, _, _, _) in messages.items():
        opened_by[owner].append(name)
    successes, began, resolved = defaultdict(list), defaultdict(list), _resolved(evidence, ever=True)
    for at, source, receiver, seq, _, outcome, opened, _ in evidence.ledger["handled"]:
        if outcome != "error":
            successes[source, receiver, seq].append((at, at, opened))
    for at, job, _ in evidence.ledger["began"]:
        began[job].append(at)
    for at, job, source in evidence.ledger["ended"]:
        successes[job].append((max(each for each in began[job] if each <= at), at, source))

    @cache
    def complete(job: Any) -> float:
        ends = (
            max(ended, *(delivered(name, math.inf if name == own else start) for name in opened_by[job]), 0)
            for start, ended, own in successes[job]
        )
        return min(*ends, resolved(job), math.inf)

    def delivered(source: str, before: float) -> float:
        _, _, channel, sent = messages[source]
        due = ((source, each, seq) for seq, at in sent.items() if at < before for each in RECEIVERS[channel])
        return max(map(complete, due), default=0)

    windows = {root["id"] for root in evidence.tables["roots"] if root["flow"] == OBSERVED}
    for job, at in evidence.first_done.items():
        if job not in windows and complete(job) > at + 0.001:  # Kafka's times are cut to the millisecond.
            yield f"job {job} was published as done while its work was outstanding"


@rule
def messages_arrive_or_are_reported_lost(evidence: "Evidence") -> Iterator[str]:
    """A tree is `done` only if each message that Kafka acknowledged was handled, skipped or resolved everywhere."""
    outcomes = {(entry[1], entry[2], entry[3]): entry[5] for entry in evidence.ledger["handled"]}
    sources, operated = _sources(evidence), {job for _, job, _ in evidence.ledger["operated"]}
    names, resolved = {source["id"]: name for name, source in sources.items()}, _resolved(evidence)
    roots, lost = {root["id"]: root["status"] for root in evidence.tables["roots"]}, set()
    for leaf in (each for each in evidence.tables["leaves"] if each["receiver"] not in ("pager", OBSERVED)):
        message, failed = (names[leaf["source"]], leaf["receiver"], leaf["seq"]), leaf["own_status"] == "error"
        stopped = leaf["own_status"] == "aborted" or (failed and "not retried" in leaf["detail"])
        if (failed and "was lost" in leaf["detail"]) or (stopped and leaf["source"][:16] in operated):
            lost.add(message)
        elif leaf["own_status"] in FINAL and leaf["own_status"] != outcomes.get(message):
            yield f"{message} ended {leaf['own_status']} {leaf['detail']}; its handler noted {outcomes.get(message)}"
    for name, (_, root, channel, sent) in _messages(evidence).items():
        source = sources.get(name)
        uncounted = source and (source["held"] or source["own_status"] not in FINAL) and source["status"] != "running"
        for receiver in RECEIVERS[channel]:
            due = {(name, receiver, seq) for seq in sent}
            unhandled = {each for each in due if outcomes.get(each, "error") == "error" and resolved(each) == math.inf}
            if unhandled and roots.get(root) in ("done", "skipped"):
                yield f"job {root} is {roots[root]}, and {len(unhandled)} of its messages are not, at {receiver}"
            missing = {each for each in unhandled if each not in outcomes}
            if missing and not ((missing <= lost or uncounted) and roots.get(root) in ("error", "aborted")):
                yield f"{len(missing)} messages of job {root} never reached {receiver}, and it does not say so"


@rule
def observed_records_are_tracked_once(evidence: "Evidence") -> Iterator[str]:
    """Each committed record has one subjob, which ends as the group did, and not before."""
    tracked, committed = Counter(row["key"] for row in evidence.tables["observed"]), Counter(evidence.outside_keys)
    for key in (tracked - committed) | (committed - tracked):
        yield f"record {key} was committed {committed[key]} times, and has {tracked[key]} subjobs"
    consumed = {key: (at, outcome) for at, key, outcome in reversed(evidence.ledger["consumed"])}
    for row in evidence.tables["observed"]:
        at, outcome = consumed.get(row["key"], (math.inf, None))
        if row["status"] != outcome:
            yield f"record {row['key']} is {row['status']}, and its group noted {outcome}"
        if (done := evidence.first_done.get(row["root"])) and (outcome != "done" or at > done + 0.001):
            yield f"window {row['root']} was published as done while record {row['key']} was not"


@rule
def keys_keep_their_order(evidence: "Evidence") -> Iterator[str]:
    """Work may be repeated, but none begins before all that is ahead of it has been done once."""
    lines = defaultdict(dict)
    for _, _, receiver, seq, key, *_ in _ordered_calls(evidence):
        lines[receiver, key].setdefault(seq)
    for _, step, task, key in evidence.ledger["stepped"]:
        lines[step, key].setdefault(task)
    for (handler, key), firsts in lines.items():
        if late := [(one, other) for one, other in pairwise(firsts) if one > other]:
            yield f"{handler} took {late[0][0]} before {late[0][1]} of key {key}"


@rule
def no_key_ends_on_an_old_message(evidence: "Evidence") -> Iterator[str]:
    """A process that was frozen may finish the one message of each key that it had in hand, and no more.

    A key may also stop short where its latest message is shown as failed: an abort or a loss cut its repeat off.
    """
    lines, thaws, names = defaultdict(list), defaultdict(list), {s["id"]: n for n, s in _sources(evidence).items()}
    cut_off = {
        (names[leaf["source"]], leaf["receiver"], leaf["seq"])
        for leaf in evidence.tables["leaves"]
        if leaf["own_status"] == "aborted" or "was lost" in (leaf["detail"] or "")
    }
    for at, pid in evidence.ledger["thawed"]:
        thaws[pid].append(at)
    for at, source, receiver, seq, key, *_, pid in _ordered_calls(evidence):
        lines[source, receiver, key].append((seq, pid, sum(at >= thaw for thaw in thaws[pid])))
    for (source, receiver, key), line in lines.items():
        highest = max(line)[0]
        after = line[max(index for index, entry in enumerate(line) if entry[0] == highest) + 1 :]
        lives = [entry[1:] for entry in after]
        if (_repeated(lives) or not all(thawed for _, thawed in lives)) and (source, receiver, highest) not in cut_off:
            yield f"{receiver} handled {after} (seq, pid, thaws) of key {key} after its last, {highest}, of {source}"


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
def attempts_resume_at_their_checkpoints(evidence: "Evidence") -> Iterator[str]:
    """No attempt goes back behind a checkpoint that returned, and none passes over a message."""
    reached, firsts, deliveries = defaultdict(list), defaultdict(set), _deliveries(evidence)
    for _, job, attempt, page in evidence.ledger["checkpointed"]:
        reached[job].append((attempt, page))
    for _, job, attempt, cursor, first in evidence.ledger["resumed"]:
        firsts[job].add(first)
        if cursor < (due := max((page for by, page in reached[job] if by < attempt), default=0)):
            yield f"attempt {attempt} of job {job} began at page {cursor}, behind its checkpoint at {due}"
    yield from (f"the attempts of job {job} read the states {read}" for job, read in firsts.items() if len(read) > 1)
    for root in _syncs(evidence):
        if (done := evidence.first_done.get(root["id"])) and deliveries[root["id"]] > done + 0.001:
            yield f"job {root['id']} was published as done before all its pages had arrived"


@rule
def no_watermark_passes_an_undelivered_record(evidence: "Evidence") -> Iterator[str]:
    arrived, saved = defaultdict(dict), Counter()
    for at, _, tenant, number in evidence.ledger["paged"]:
        arrived[tenant].setdefault(number, at)
    stored, roots = dict(map(tuple, evidence.tables["states"])), {root["id"]: root for root in _syncs(evidence)}
    read = [(at, roots[job]["tenant"], first) for at, job, _, _, first in evidence.ledger["resumed"] if job in roots]
    for at, tenant, mark in [*read, *((math.inf, *each) for each in stored.items())]:
        if late := [number for number in range(mark) if number not in arrived[tenant] or arrived[tenant][number] > at]:
            yield f"the watermark of {tenant} was {mark} before {late[0]} had arrived"
    for job, root in roots.items():
        saved[root["tenant"]] += root["pages"] * PAGE * (root["state_result"] == "saved")
        if root["status"] == "done" and root["state_result"] is None:
            yield f"job {job} is done, and nothing became of its state"
    for tenant, total in saved.items():
        if stored.get(tenant, 0) != total:
            yield f"the watermark of {tenant} is {stored.get(tenant)}, and the jobs that saved it sent {total}"


@rule
def syncs_take_turns_in_order(evidence: "Evidence") -> Iterator[str]:
    """A job begins only after the one before it has had every message handled, unless that one failed."""
    began, lines, deliveries = {}, defaultdict(list), _deliveries(evidence)
    for at, job, *_ in evidence.ledger["resumed"]:
        began.setdefault(job, at)
    for root in sorted(_syncs(evidence), key=lambda root: root["id"]):
        lines[root["tenant"]] += [root] * (root["first_started"] is not None)
    for one, other in (pair for line in lines.values() for pair in pairwise(line)):
        if one["first_started"] >= other["first_started"]:
            yield f"job {other['id']} had its turn before job {one['id']}"
        elif one["status"] == "done" and began.get(other["id"], math.inf) < deliveries[one["id"]]:
            yield f"job {other['id']} began while the tree of job {one['id']} was open"


@rule
def follow_ups_start_once(evidence: "Evidence") -> Iterator[str]:
    started, deliveries = Counter(root["after"] for root in evidence.tables["roots"]), _deliveries(evidence)
    for root in _syncs(evidence):
        allowed = {1} if root["status"] == "done" else {0, 1} if root["id"] in evidence.first_done else {0}
        if started[root["id"]] not in allowed:
            yield f"job {root['id']} is {root['status']}, and has {started[root['id']]} follow-ups"
    for at, after, job in evidence.ledger["followed"]:
        if at < deliveries.get(after, math.inf):
            yield f"job {job} followed job {after} before all its pages had arrived"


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


def _syncs(evidence: "Evidence") -> list[Any]:
    return [root for root in evidence.tables["roots"] if root["flow"] == "paged"]


def _deliveries(evidence: "Evidence") -> dict[str, float]:
    """For each job of the flow `paged`, when the last of its numbers first arrived, which may be never."""
    arrived, firsts = defaultdict(dict), {job: first for _, job, _, _, first in evidence.ledger["resumed"]}
    for at, job, _, number in evidence.ledger["paged"]:
        arrived[job].setdefault(number - firsts[job], at)
    return {
        root["id"]: max(arrived[root["id"]].get(number, math.inf) for number in range(root["pages"] * PAGE))
        for root in _syncs(evidence)
    }


def _jobs(evidence: "Evidence") -> Iterator[tuple[str, Any]]:
    yield from ((job["id"], job) for table in ("roots", "sources") for job in evidence.tables[table])
    yield from ((f"{job['source']}-{job['seq']}-{job['receiver']}", job) for job in evidence.tables["leaves"])


def _sources(evidence: "Evidence") -> dict[str, Any]:
    """By name. Those of the flow `paged` share one, so they go by their ids."""
    return {
        source["id"] if source["path"] == "pages" else source["path"].rpartition("/")[2]: source
        for source in evidence.tables["sources"]
    }


def _messages(evidence: "Evidence") -> dict[str, tuple[Any, str, str, dict[int, float]]]:
    """For each source's name: the job that opened it, its root, its channel, and when Kafka took each of its seqs."""
    found: dict[str, tuple[Any, str, str, dict[int, float]]] = {}
    for at, root, path, seq, channel in evidence.messages:
        *above, name = path.split("/")
        if name not in found:
            found[name] = (above[-4], above[-2], int(above[-3])) if above else root, root, channel, {}
        found[name][3].setdefault(seq, at)
    # Some channels lose their records on purpose. Only main jobs publish to those.
    for at, root, name, channel, count in evidence.ledger["published"]:
        sent = found.setdefault(name, (root, root, channel, {}))[3]
        sent |= {seq: at for seq in range(count) if seq not in sent}
    return found


def _resolved(evidence: "Evidence", *, ever: bool = False) -> Callable[[Any], float]:
    """For a message at a receiver that is stored as resolved, when the operator first asked for that in its tree.

    A message that is delivered again loses its resolution. With `ever`, one that its job log shows counts too.
    """
    asked: dict[str, float] = {}
    for at, job, action in evidence.ledger["operated"]:
        if action in ("resolve", "rerun"):
            asked.setdefault(job, at)
    sources = _sources(evidence)
    names = {source["id"]: name for name, source in sources.items()}
    leaves = {
        (names[each["source"]], each["receiver"], each["seq"])
        for each in evidence.tables["leaves"]
        if each["resolved"] or (ever and each["was_resolved"])
    }

    def when(message: Any) -> float:
        source = sources.get(message[0])
        waived = source and (message in leaves or (source["resolved"] and (source["held"] or source["drained"])))
        return asked.get(source["id"][:16], math.inf) if waived else math.inf

    return when


def _ordered_calls(evidence: "Evidence") -> list[Any]:
    """A call that changed nothing overtakes nothing, so an operator's retry may come after it."""
    operated = {job for _, job, _ in evidence.ledger["operated"]}
    retried = {name for name, source in _sources(evidence).items() if source["id"][:16] in operated}
    return [entry for entry in evidence.ledger["handled"] if entry[5] == "done" or entry[1] not in retried]


def _own_status(job: Any, reported: str) -> str:
    status = "aborted" if job["held"] else reported
    return "skipped" if job["resolved"] and status in ("error", "aborted", "expired") else status


def _worst(own: str, children: list[str]) -> str:
    if own == "error" or "error" in children or "expired" in children:
        return "error"
    return "aborted" if "aborted" in children else own


def _repeated(items: Iterable[Any]) -> list[Any]:
    return [item for item, times in Counter(items).items() if times > 1]
