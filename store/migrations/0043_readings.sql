-- Written as a worker begins to read a partition of a channel, before it calls a handler. Whatever had been handled from
-- `first` up to `until` is due to run again, unless its bit is set in `settled`, which is a commit's metadata.
create table anabranch.readings (
    receiver text not null,
    topic text not null,
    partition integer not null,
    run bigint not null,
    first bigint not null,
    until bigint not null,
    settled bytea not null,
    -- None of those messages was handled before this time.
    since bigint not null,
    began bigint not null default anabranch.clock(),
    primary key (receiver, topic, partition, run)
);
