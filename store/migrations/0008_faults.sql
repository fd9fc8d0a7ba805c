-- Records that Kafka dropped before their reader got to them. The reader is a receiver, or '' for the rollup.
create table anabranch.gaps (
    reader text not null,
    topic text not null,
    partition integer not null,
    -- The first offset after the latest gap.
    until bigint not null,
    noticed bigint not null default anabranch.clock(),
    settled boolean not null default false,
    primary key (reader, topic, partition)
);

-- Where a partition's latest owner began to read. An owner that begins at the same place may have died of a message.
create table anabranch.first_reads (
    receiver text not null,
    topic text not null,
    partition integer not null,
    "offset" bigint not null,
    times integer not null default 1,
    primary key (receiver, topic, partition)
);

-- Written before a watched message's handler is called, and removed when it returns. What stays counts deaths.
create table anabranch.watched_messages (
    receiver text not null,
    topic text not null,
    partition integer not null,
    "offset" bigint not null,
    deaths integer not null default 1,
    primary key (receiver, topic, partition, "offset")
);

-- How many workers were lost with the task in their batch, since its last attempt that ended.
alter table anabranch.tasks add deaths smallint not null default 0;
