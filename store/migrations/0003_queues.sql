create type anabranch.resource_status as enum ('new', 'in_progress', 'processed', 'error');

create table anabranch.queues (
    id integer generated always as identity primary key,
    name text not null unique,
    department text not null references anabranch.departments,
    description text,
    max_attempts integer not null,
    lease_ms bigint not null,
    retention_seconds bigint,
    created bigint not null default anabranch.clock()
);

create sequence anabranch.resource_ids;

create table anabranch.resources (
    id bigint not null,
    priority bigint not null,
    created bigint not null,
    updated bigint not null,
    available bigint,
    expires bigint,
    queue integer not null,
    status anabranch.resource_status not null default 'new',
    attempts integer not null default 0,
    abandoned boolean not null default false,
    -- `holder` is the take that may finish it, and `settled` says that it has. It outlasts the lease,
    -- so that a late finish still counts if nobody else has touched the resource.
    settled boolean not null default false,
    holder uuid,
    read_lock uuid,
    write_lock uuid,
    tags text[] not null,
    reference text,
    value bytea not null,
    result bytea,
    primary key (queue, id)
) with (autovacuum_vacuum_scale_factor = 0.01, autovacuum_vacuum_threshold = 20000);

-- Tags as the index holds them, so that one queue's search never reads another's resources.
create function anabranch.tag_keys(queue integer, tags text[]) returns text[] language sql immutable parallel safe
return array(select queue::text || ':' || tag from unnest(tags) as tag);

-- The searching indexes hold only what is new, so neither a take nor a finish writes to them.
-- The default order also has the two times, to pass over what is deferred or expired without reading its rows.
create index resources_highest on anabranch.resources
    (queue, priority desc, id, coalesce(available, 0), coalesce(expires, 9223372036854775807)) where status = 'new';
create index resources_lowest on anabranch.resources (queue, priority, id) where status = 'new';
create index resources_created on anabranch.resources (queue, created, id) where status = 'new';
create index resources_updated on anabranch.resources (queue, updated, id) where status = 'new';
create index resources_tags on anabranch.resources using gin (anabranch.tag_keys(queue, tags))
    with (gin_pending_list_limit = 256) where status = 'new' and tags <> '{}';
create index resources_deferred on anabranch.resources (available) where status = 'new' and available is not null;
create index resources_taken on anabranch.resources (queue, status, updated) where status <> 'new';
create unique index resources_reference on anabranch.resources (queue, reference) where reference is not null;

-- A row per take, for as long as its lease lasts. `remaining` counts what it has neither finished nor given back.
create table anabranch.resource_leases (
    id uuid primary key,
    queue integer not null,
    created bigint not null,
    expires bigint,
    lease_ms bigint not null,
    origin anabranch.resource_status not null,
    remaining integer not null,
    resources bigint[] not null
);
create index resource_leases_end on anabranch.resource_leases (queue, expires);
