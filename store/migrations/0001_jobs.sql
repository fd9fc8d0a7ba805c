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
    created bigint not null default anabranch.clock(),
    primary key (flow, version)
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
    primary key (name, registered)
);
create unique index receivers_current on anabranch.receivers (name) where retired is null;

create table anabranch.robots (
    name text primary key,
    groups text[] not null,
    flows text[] not null,
    seen bigint not null default anabranch.clock()
);

create sequence anabranch.main_job_numbers;

-- The three tables of a tree share the columns from `status` to `tallies`. Whoever writes to any of
-- them holds the lock on the tree's row here, so there is no foreign key.
create table anabranch.main_jobs (
    -- Led by the time, so that an id is not given out again after a restore from backup.
    root bigint primary key
        default (anabranch.clock() / 1000) << 20 | nextval('anabranch.main_job_numbers') % (1 << 20),
    status anabranch.status not null default 'new',
    version integer not null default 0,
    started bigint,
    finished bigint,
    run bigint not null default 0,
    attempt integer not null default -1,
    own_status anabranch.status not null default 'running',
    children integer not null default 0,
    detail bytea,
    tallies json,
    generation integer not null default 0,
    created bigint not null default anabranch.clock(),
    flow text not null,
    flow_version integer,
    launch text not null,
    department text not null default 'default',
    priority smallint not null,
    external boolean not null,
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
    tallies json,
    parent text collate "C" not null,
    parent_run bigint not null,
    generation integer not null,
    path text not null,
    channel text,
    orphaned boolean not null,
    highest json not null,
    primary key (root, source)
) with (fillfactor = 80);
create index sources_parent on anabranch.sources (parent, source);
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
    tallies json,
    primary key (root, source, receiver, seq)
);
create index receiver_jobs_unsuccessful on anabranch.receiver_jobs (status, root, source, receiver, seq)
    where status <> 'done';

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
