create table anabranch.calendars (
    name text primary key,
    department text not null references anabranch.departments,
    spec bytea not null,
    -- A character for each day from the start, worked out when the calendar is saved: every copy of every
    -- service then judges a day alike, whatever its version of the holiday data.
    start date not null,
    days text not null,
    doubt text
);

create table anabranch.triggers (
    id bigint generated always as identity primary key,
    created bigint not null default anabranch.clock(),
    updated bigint not null default anabranch.clock(),
    -- When a service must next look at it; null while it is disabled. Of a watcher, the end of its holder's lease.
    due bigint,
    -- Time trigger: its first moment that has no record yet.
    next_at bigint,
    -- The `scheduled` of its latest firing, backfills aside.
    fired bigint not null default 0,
    -- Queue trigger: since when its queue has had anything to take.
    stocked bigint,
    flow_version integer not null,
    in_sequence boolean not null default false,
    waiting boolean not null default false,
    holder uuid,
    name text collate "C" not null unique,
    type text not null,
    department text not null references anabranch.departments,
    flow text not null,
    -- As it was when the trigger was given this flow. If the flow moves elsewhere, the trigger loses it.
    flow_department text not null,
    calendar text references anabranch.calendars,
    queue text,
    -- The jobs that its next firing must take into account.
    jobs bigint[] not null default '{}',
    -- The moments whose records are no longer kept.
    forgotten int8range not null default 'empty',
    fault bytea,
    cursor bytea,
    spec bytea not null
);
create index triggers_due on anabranch.triggers (type, due) where due is not null;
create index triggers_waiting on anabranch.triggers (id) where waiting;
create index triggers_calendar on anabranch.triggers (calendar) where calendar is not null;
create index triggers_queue on anabranch.triggers (queue) where queue is not null;

-- Written only under the lock on the trigger's row. Those of a deleted trigger are left to retention.
create table anabranch.firings (
    trigger bigint not null,
    scheduled bigint not null,
    recorded bigint not null,
    in_sequence boolean not null,
    result text not null,
    jobs bigint[] not null,
    detail bytea,
    primary key (trigger, scheduled)
);
create index firings_waiting on anabranch.firings (trigger, in_sequence, scheduled) where result = 'waiting';
create index firings_age on anabranch.firings (recorded) where result <> 'waiting';

create table anabranch.trigger_changes (
    id bigint generated always as identity,
    trigger bigint not null references anabranch.triggers on delete cascade,
    at bigint not null default anabranch.clock(),
    from_version integer not null,
    to_version integer not null,
    changes bytea not null,
    primary key (trigger, id)
);

create table anabranch.trigger_collaborators (
    shared bigint not null references anabranch.triggers on delete cascade,
    member text not null references anabranch.users on delete cascade,
    role text not null,
    primary key (shared, member)
);

create table anabranch.queue_collaborators (
    shared integer not null references anabranch.queues on delete cascade,
    member text not null references anabranch.users on delete cascade,
    role text not null,
    primary key (shared, member)
);

-- One row: when a trigger service was last seen, and since when one has been running without a break.
create table anabranch.trigger_presence (seen bigint not null, since bigint not null);
insert into anabranch.trigger_presence values (0, 0);
