-- Whoever changes a pipeline's tasks holds the lock on its row here.
create table anabranch.pipelines (
    id integer generated always as identity primary key,
    name text not null unique,
    declared bytea not null,
    overrides bytea not null default '{}',
    tallies json not null default '{}',
    -- The last number given out. Numbers follow the clock, so they also tell a row's age.
    counter bigint not null default 0,
    run bigint
) with (fillfactor = 20);

-- Narrow, and a step changes no indexed column, so most updates stay on their page.
create table anabranch.tasks (
    number bigint not null,
    -- Its place in its key's line. A finished task that is retried goes to the end.
    place bigint not null,
    -- Its step's input is the latest value in task_history, at or after this entry.
    input bigint not null,
    -- The row of ready_tasks that offers it. Any other that names it is stale.
    ticket bigint,
    changed bigint not null,
    pipeline integer not null,
    errors integer not null default 0,
    -- It is in its key's line: unfinished, or failed and blocking.
    open boolean not null default true,
    -- Its key has had another task in line with it. Without this, nobody need look at its neighbours.
    shared boolean not null,
    -- It waits for all before it to finish, and all after it wait for it to.
    alone boolean not null default false,
    status text collate "C" not null default 'waiting',
    step text collate "C" not null,
    id text collate "C" not null,
    key text collate "C",
    primary key (pipeline, number),
    -- Not led by the pipeline: the planner takes one to have few tasks, and would walk them all by this index.
    unique (id, pipeline)
) with (fillfactor = 45, autovacuum_vacuum_scale_factor = 0.02);
create index tasks_line on anabranch.tasks (key, pipeline, open, place) where key is not null;
create index tasks_open on anabranch.tasks (pipeline, number) where open;
create index tasks_failed on anabranch.tasks (pipeline, key) where status = 'error';

-- A task's registration, each attempt, and what operators did to it.
create table anabranch.task_history (
    number bigint not null,
    entry bigint not null,
    took bigint,
    pipeline integer not null,
    attempt integer,
    event text not null,
    step text,
    actor text,
    value bytea,
    detail bytea,
    primary key (pipeline, number, entry)
);

-- The tasks that may start, many to a row. One that waits behind its key is in none.
create table anabranch.ready_tasks (
    pipeline integer not null,
    step text not null,
    due bigint not null,
    ticket bigint not null,
    numbers bigint[] not null,
    primary key (pipeline, step, due, ticket)
) with (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 1000);
alter table anabranch.ready_tasks alter numbers set storage external;

create table anabranch.batch_leases (
    pipeline integer not null,
    lease bigint not null,
    step text not null,
    robot text not null,
    expires bigint not null,
    stop_by bigint not null,
    -- Those of its tasks whose outcomes are not saved yet.
    numbers bigint[] not null,
    -- The main job that its results are being published in.
    tree bigint,
    primary key (pipeline, lease)
) with (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 1000);

-- What callers register inside their own transactions. They lock nothing, so a slow one holds nobody up.
create table anabranch.task_inbox (
    call bigint generated always as identity primary key,
    committed bigint,
    pipeline integer not null,
    replace_by_key boolean not null,
    ids text[] not null,
    keys text[] not null,
    params bytea[] not null
);
create index task_inbox_order on anabranch.task_inbox (pipeline, committed);
create sequence anabranch.task_commits;

-- A key's order is the order of commit, and a deferred trigger is the only code that runs at a caller's commit.
create function anabranch.stamp_commit() returns trigger language plpgsql security definer set search_path = '' as $$
begin
    update anabranch.task_inbox set committed = nextval('anabranch.task_commits') where call = new.call;
    return null;
end $$;
create constraint trigger stamp_commit after insert on anabranch.task_inbox
    deferrable initially deferred for each row execute function anabranch.stamp_commit();

create function anabranch.register_tasks(pipeline text, tasks json, replace_by_key boolean default false)
returns void language plpgsql security definer set search_path = '' as $$
declare
    known integer := (select id from anabranch.pipelines where name = register_tasks.pipeline);
    fault text;
begin
    if known is null then
        raise 'there is no pipeline "%": start a worker that has it', pipeline;
    elsif json_typeof(tasks) is distinct from 'array' or json_array_length(tasks) > 10000 then
        raise 'tasks must be a JSON array of up to 10,000';
    end if;
    select format('task %s %s', n - 1, why) into fault
    from json_array_elements(tasks) with ordinality as each (task, n), lateral (select case
        when json_typeof(task) <> 'object' then 'must be an object'
        when exists (select from json_object_keys(task) as field where field not in ('id', 'key', 'params'))
            then 'has a field other than id, key and params'
        when exists (
            select from (values (task ->> 'id'), (task ->> 'key')) as given (text)
            where length(text) not between 1 and 200 or text ~ '[\x01-\x1f]'
        ) then 'needs an id and a key of 1 to 200 characters, with no control character'
        when octet_length((task -> 'params')::text) > 900000 then 'has params past the limit of 900,000 bytes'
    end as why) as checked where why is not null limit 1;
    if fault is not null then
        raise '%', fault;
    end if;
    insert into anabranch.task_inbox (pipeline, replace_by_key, ids, keys, params)
    select known, coalesce(register_tasks.replace_by_key, false),
        array_agg(task ->> 'id' order by n), array_agg(task ->> 'key' order by n),
        array_agg(convert_to(coalesce((task -> 'params')::text, 'null'), 'UTF8') order by n)
    from json_array_elements(tasks) with ordinality as each (task, n) having count(*) > 0;
    perform pg_notify('anabranch_tasks', '');
end $$;

create function anabranch.register_task(
    pipeline text, params json, key text default null, id text default null, replace_by_key boolean default false
) returns void language sql as $$
    select anabranch.register_tasks(
        pipeline, json_build_array(json_build_object('id', id, 'key', key, 'params', params)), replace_by_key
    )
$$;
