-- A resource's value and reference move to a table of their own, so that a take and a finish handle only a narrow row.
alter table anabranch.resources rename to resource_values;
drop index anabranch.resources_highest, anabranch.resources_lowest, anabranch.resources_created,
    anabranch.resources_updated, anabranch.resources_tags, anabranch.resources_deferred, anabranch.resources_taken;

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
    value_bytes integer not null,
    abandoned boolean not null default false,
    -- `holder` is the take that may finish it, and `settled` says that it has. It outlasts the lease,
    -- so that a late finish still counts if nobody else has touched the resource.
    settled boolean not null default false,
    holder uuid,
    read_lock uuid,
    write_lock uuid,
    tags text[] not null,
    history text[],
    result bytea
) with (autovacuum_vacuum_scale_factor = 0.01, autovacuum_vacuum_threshold = 20000);
insert into anabranch.resources
select id, priority, created, updated, available, expires, queue, status, attempts, octet_length(value), abandoned,
    settled, holder, read_lock, write_lock, tags, history, result
from anabranch.resource_values;
alter table anabranch.resource_values
    drop priority, drop created, drop updated, drop available, drop expires, drop status, drop attempts, drop abandoned,
    drop settled, drop holder, drop read_lock, drop write_lock, drop tags, drop history, drop result,
    drop constraint resources_pkey, add primary key (id);

alter table anabranch.resources add primary key (queue, id);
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

-- A plain take moves its resources' rows into its lease. `store/queues/held_resources.py` says when they come back.
create type anabranch.held_resource as (
    id bigint,
    priority bigint,
    created bigint,
    available bigint,
    expires bigint,
    attempts integer,
    value_bytes integer,
    tags text[],
    history text[]
);
alter table anabranch.resource_leases add held anabranch.held_resource[], alter held set storage external;
create index resource_leases_holding on anabranch.resource_leases (queue, created) where held is not null;

-- Both have the columns of `resources`, in the same order.
create view anabranch.held_resources as
select each.id, each.priority, each.created, lease.created as updated, each.available, each.expires, lease.queue,
    'in_progress'::anabranch.resource_status as status, each.attempts, each.value_bytes, false as abandoned,
    false as settled, lease.id as holder, null::uuid as read_lock, null::uuid as write_lock, each.tags, each.history,
    null::bytea as result
from anabranch.resource_leases as lease, unnest(held) as each where held is not null;
create view anabranch.resource_states as
select * from anabranch.resources union all select * from anabranch.held_resources;

analyze anabranch.resources, anabranch.resource_values, anabranch.resource_leases;
