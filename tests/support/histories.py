"""Random histories of a tree as events, and a plain recount of what they must add up to."""

from collections import Counter, defaultdict

from hypothesis import strategies as st

RECEIVERS = ["crm", "erp", "bank"]
ORDER = ["running", "retry", "skipped", "done", "aborted", "error"]
FINAL = ORDER[2:]
ENDINGS = ["done"] * 12 + FINAL


@st.composite
def histories(draw, *, clean=False):
    """Events whose `root` is the run's number. A clean history has one run of everything, no strays and no gaps."""
    events, chance = [], draw(st.randoms(use_true_random=True))

    def rarely():
        return not clean and chance.random() < 0.2

    def add(**event):
        if not rarely() or not rarely():  # Now and then an event has not arrived.
            events.append(event)

    def add_sources(root, prefix, depth):
        count = chance.randint(0, 3 if depth == 0 else 2)
        for number in range(count + rarely()):
            add_source(root, f"{prefix}s{number}", depth)
        return count

    def add_source(root, path, depth):
        base = {"root": root, "source": path}
        messages = chance.randint(0, 3 if depth == 0 else 2)
        receivers = chance.sample(RECEIVERS, chance.randint(1, 2))
        if chance.random() < 0.5:
            add(type="source.opened", channel="c", **base)
        close = {
            "type": "source.closed",
            "channel": "c",
            "messages": messages,
            "status": chance.choice(ENDINGS),
            **base,
        }
        close |= {"receivers": [] if rarely() and rarely() else receivers}
        if close["status"] == "error" and messages and rarely():
            close["unsent"] = [chance.randint(0, messages - 1)]
        add(**close)
        if rarely():
            add(**close | {"run": 5, "messages": chance.randint(0, 4), "receivers": RECEIVERS[:1]})
        strays = [(chance.choice(RECEIVERS), chance.randint(0, 5)) for _ in range(rarely() + rarely())]
        for receiver, seq in [(receiver, seq) for receiver in receivers for seq in range(messages)] + strays:
            for run in range(10, 11 + rarely() + rarely()):
                add_run(base | {"receiver": receiver, "run": run}, seq, depth)

    def add_run(base, seq, depth):
        last = chance.choice([1, 1, 1, 2, 3])
        for attempt in range(1, last + 1):
            if chance.random() < 0.5:
                add(type="receiver.started", seq=seq, attempt=attempt, **base)
            status, sources = chance.choice(ENDINGS) if attempt == last else "retry", 0
            if attempt == last and depth < 2 and chance.random() < 0.1:
                prefix = f"{base['source']}/{seq}/{base['receiver']}/{base['run']}/"
                sources = add_sources(base["root"], prefix, depth + 1)
            if status in ("done", "skipped") and not sources and chance.random() < 0.5:
                add(type="receiver.batch", attempt=attempt, status=status, done=[[seq, "key", seq, 1, 2]], **base)
            else:
                add(type="receiver.finished", seq=seq, attempt=attempt, status=status, sources=sources, **base)

    for run in range(1 + rarely() + rarely()):
        add(type="job.finished", root=run, sources=add_sources(run, "", 0), status=chance.choice(ENDINGS))
    return events


@st.composite
def deliveries(draw, events):
    """The events shuffled, some more than once, in batches. Dense events of one kind may be joined."""
    chance = draw(st.randoms(use_true_random=True))
    shuffled = events + chance.choices(events, k=len(events) // 4)
    chance.shuffle(shuffled)
    batches = []
    while shuffled:
        size = chance.choice([1, 1, 2, 2, 5, 5, 10, 30])
        batch, shuffled = shuffled[:size], shuffled[size:]
        batches.append(join_dense(batch) if chance.random() < 0.5 else batch)
    return batches


def join_dense(batch):
    joined = {}
    for index, event in enumerate(batch):
        dense = event["type"] == "receiver.batch"
        key = (
            tuple(event[name] for name in ("root", "source", "receiver", "run", "attempt", "status"))
            if dense
            else index
        )
        joined[key] = event | {"done": joined[key]["done"] + event["done"]} if key in joined else event
    return list(joined.values())


def recount(events):
    """Each job's status and descendant counts, from scratch. Keys: (), (run, path), (run, path, receiver, seq)."""
    reports, sources_of, leaves_of = defaultdict(list), defaultdict(set), defaultdict(set)

    def know_source(run, path):
        if "/" not in path:
            return sources_of[(), run].add((run, path))
        above, seq, receiver, parent_run, _ = path.rsplit("/", 4)
        parent = know_leaf(run, above, receiver, int(seq))
        reports[parent].append({"run": int(parent_run), "attempt": -1, "status": "running"})
        return sources_of[parent, int(parent_run)].add((run, path))

    def know_leaf(run, path, receiver, seq):
        know_source(run, path)
        leaves_of[run, path].add((run, path, receiver, seq))
        return run, path, receiver, seq

    latest_run = max((event["root"] for event in events), default=0)
    for event in events:
        run, kind = event["root"], event["type"]
        if kind == "job.finished":
            reports[()] += [event] * (run == latest_run)
        elif kind.startswith("source"):
            know_source(run, event["source"])
            reports[run, event["source"]].append(event)
        else:
            for seq in [row[0] for row in event["done"]] if kind == "receiver.batch" else [event["seq"]]:
                job = know_leaf(run, event["source"], event["receiver"], seq)
                reports[job].append(event)

    def latest(job):
        def rank(report):
            status = ORDER.index(report.get("status", "running"))
            return report.get("run", 0), report.get("attempt", 1), status, report.get("sources", 0)

        return {"status": "running"} | max(reports[job], key=rank, default={})

    def worst(own, children):
        return next((bad for bad in ("error", "aborted") if bad in [own, *children]), own)

    result = {}

    def record(job, status, children):
        counts = Counter(result[child][0] for child in children)
        result[job] = status, sum((result[child][1] for child in children), counts)
        return status

    def scenario(job, run):
        own = latest(job)
        runs = {earlier: sources for (parent, earlier), sources in sources_of.items() if parent == job}
        statuses = [source(each, superseded=earlier < run) for earlier, sources in runs.items() for each in sources]
        children = [each for sources in runs.values() for each in sources]
        if own["status"] not in FINAL:
            return record(job, own["status"], children)
        complete = len(runs.get(run, ())) >= own.get("sources", 0) and all(status in FINAL for status in statuses)
        return record(job, worst(own["status"], statuses) if complete else "running", children)

    def source(job, superseded):
        own, children = latest(job), leaves_of[job]
        statuses = {child[2:]: scenario(child, latest(child)["run"]) for child in children}
        if own["status"] == "running":
            return record(job, "running", children)
        sent = [seq for seq in range(own["messages"]) if seq not in own.get("unsent", [])]
        unread = sent and not own["receivers"]
        if unread and not superseded:
            return record(job, "error", children)
        status = "skipped" if superseded and (unread or own["status"] in ("error", "aborted")) else own["status"]
        heard = all((receiver, seq) in statuses for receiver in own["receivers"] for seq in sent)
        draining = superseded and own.get("unsent")
        complete = heard and not draining and all(each in FINAL for each in statuses.values())
        return record(job, worst(status, statuses.values()) if complete else "running", children)

    scenario((), latest_run)
    return result
