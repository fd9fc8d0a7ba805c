create type anabranch.status as enum ('new', 'running', 'retry', 'done', 'skipped', 'aborted', 'error', 'expired');

-- Every time in this schema is in microseconds since 1970, and the platform's own come from here.
create function anabranch.clock() returns bigint language sql stable
return (extract(epoch from statement_timestamp()) * 1000000)::bigint;

-- Users' JSON and text are kept as bytea throughout: text and jsonb both refuse U+0000.

create table anabranch.flows (
    name text primary key,
    active integer not null
);

create table anabranch.flow_versions (
    flow text not null,
    version integer not null,
    spec bytea not null,
    esb boolean not null,
    created bigint not null default anabranch.clock(),
    primary key (flow, version)
);

create table anabranch.channels (
    name text primary key,
    department text not null,
    adopt boolean not null default false
);

-- One row per registration: a retired one stays, since sources may still turn out to wait for it.
create table anabranch.receivers (
    name text not null,
    channel text not null,
    spec bytea not null,
    start_offsets bigint[] not null,
    retry_start_offsets bigint[] not null,
    registered bigint not null default anabranch.clock(),
    retired bigint,
    paused boolean not null default false,
    rate_limit float8,
    -- Up to when its workers have been granted messages under the rate limit.
    granted_until bigint not null default 0,
    breaker bytea,
    breaker_until bigint not null default 0,
    primary key (name, registered)
);
create unique index receivers_current on anabranch.receivers (name) where retired is null;

create table anabranch.robots (
    name text primary key,
    groups text[] not null,
    flows text[] not null,
    -- Both null for a Python worker, which serves every department.
    owner text,
    departments text[],
    seen bigint not null default anabranch.clock()
);

create sequence anabranch.main_job_numbers;

-- The three tables of a tree share the columns from `status` to `tallies`. Whoever writes to any of
-- them holds the lock on the tree's row here, so there is no foreign key.
create table anabranch.main_jobs (
    root bigint primary key,
    status anabranch.status not null default 'new',
    version integer not null default 0,
    started bigint,
    finished bigint,
    run bigint not null default -1,
    attempt integer not null default -1,
    own_status anabranch.status not null default 'running',
    children integer not null default 0,
    detail bytea,
    held boolean not null default false,
    history bytea,
    tallies json,
    generation integer not null default 0,
    deadline bigint not null,
    overdue boolean not null default false,
    alarm bigint,
    allowance bigint not null,
    expires bigint,
    max_run_time bigint,
    scheduled bigint,
    record_screen boolean not null,
    esb boolean not null,
    created bigint not null default anabranch.clock(),
    flow text not null,
    flow_version integer,
    launch text not null,
    department text not null,
    priority smallint not null,
    external boolean not null,
    -- The platform made it for a pipeline or an adopted record, so it has no scenario to run again.
    standalone boolean not null,
    for_robot text,
    for_group text,
    max_attempts integer not null,
    claims integer not null default 0,
    due bigint not null default 0,
    robot text,
    params bytea not null,
    metadata bytea not null
) with (fillfactor = 80);
create index main_jobs_ready on anabranch.main_jobs (flow, priority desc, root) where status in ('new', 'retry');
create index main_jobs_unsuccessful on anabranch.main_jobs (status, root) where status <> 'done';
create index main_jobs_flow on anabranch.main_jobs (flow, root);
create index main_jobs_department on anabranch.main_jobs (department, root);
create index main_jobs_launch on anabranch.main_jobs (launch, root);
create index main_jobs_alarm on anabranch.main_jobs (alarm) where alarm is not null;
create index main_jobs_finished on anabranch.main_jobs (finished) where finished is not null;
create index main_jobs_duration on anabranch.main_jobs ((finished - started)) where finished is not null;

-- Trees whose main job is gone, and whose other rows are being removed a portion at a time.
create table anabranch.deleted_trees (root bigint primary key);

-- Tells workers which messages not to handle. Rows are changed, not removed, so that workers can follow them by time.
create table anabranch.aborts (
    job text not null,
    generation integer not null,
    state text not null,
    changed bigint not null default anabranch.clock(),
    primary key (job, generation)
);
create index aborts_changed on anabranch.aborts (changed);

-- Apart from main_jobs, so that a heartbeat never waits for the rollup's lock.
create table anabranch.leases (
    root bigint primary key,
    generation integer not null,
    robot text not null,
    expires bigint not null
);

create table anabranch.sources (
    root bigint not null,
    source bigint not null,
    status anabranch.status not null,
    version integer not null,
    started bigint,
    finished bigint,
    run bigint not null,
    attempt integer not null,
    own_status anabranch.status not null,
    children integer not null,
    detail bytea,
    held boolean not null,
    history bytea,
    tallies json,
    deleted boolean not null default false,
    priority smallint,
    parent text collate "C" not null,
    parent_run bigint not null,
    generation integer not null,
    path text not null,
    channel text,
    orphaned boolean not null,
    highest json not null,
    -- Of its subjobs: the longest duration and the latest start. Infinite until the source is in search_terms.
    longest bigint not null default 9223372036854775807,
    latest bigint not null default 9223372036854775807,
    primary key (root, source)
) with (fillfactor = 80);
create index sources_parent on anabranch.sources (parent, source);
create index sources_longest on anabranch.sources (longest, root, source);
create index sources_latest on anabranch.sources (latest);
create index sources_duration on anabranch.sources ((finished - started)) where finished is not null;
create index sources_unsuccessful on anabranch.sources (status, root, source) where status <> 'done';

-- Usually written once. Each further index here costs a large share of the whole write rate.
create table anabranch.receiver_jobs (
    root bigint not null,
    source bigint not null,
    started bigint,
    finished bigint,
    run bigint not null,
    position bigint,
    seq integer not null,
    status anabranch.status not null,
    version integer not null,
    attempt integer not null,
    own_status anabranch.status not null,
    children integer not null default 0,
    receiver text collate "C" not null,
    key bytea,
    detail bytea,
    history bytea,
    tallies json,
    held boolean,
    deleted boolean,
    priority smallint,
    primary key (root, source, receiver, seq)
);
create index receiver_jobs_unsuccessful on anabranch.receiver_jobs (status, root, source, receiver, seq)
    where status <> 'done';

-- Which sources have subjobs with a given key or receiver. Filled once a source is final, in place of
-- indexes on receiver_jobs: it takes a row per message, not per subjob, and the rollup never waits for it.
create table anabranch.search_terms (
    term bigint not null,
    root bigint not null,
    source bigint not null,
    primary key (term, root, source)
);
create function anabranch.key_term(key bytea) returns bigint language sql immutable
return hashtextextended(encode(key, 'hex'), 0);
create function anabranch.receiver_term(receiver text) returns bigint language sql immutable
return hashtextextended(receiver collate "C", 1);

create table anabranch.log_lines (
    root bigint not null,
    source bigint not null,
    at bigint not null,
    seq integer not null,
    line integer not null,
    digest integer not null,
    attempt integer not null,
    receiver text collate "C" not null,
    level text not null,
    text bytea not null,
    primary key (root, source, receiver, seq, at, line, digest)
);

-- A copy of each message that failed somewhere. All others are read back from Kafka.
create table anabranch.messages (
    root bigint not null,
    source bigint not null,
    seq integer not null,
    content bytea not null,
    primary key (root, source, seq)
);

create table anabranch.rollup_offsets (
    topic text not null,
    partition integer not null,
    next_offset bigint not null,
    primary key (topic, partition)
);

-- What must reach Kafka because a transaction committed: packed status changes, or one record.
create table anabranch.outbox (
    id bigint generated always as identity primary key,
    topic text not null,
    partition integer not null default -1,
    body bytea not null
) with (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 1000);

create table anabranch.rejected (
    id bigint generated always as identity primary key,
    topic text not null,
    partition integer not null,
    "offset" bigint not null,
    reason bytea not null,
    content bytea not null,
    at bigint not null default anabranch.clock(),
    unique (topic, partition, "offset")
);
