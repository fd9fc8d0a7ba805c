-- The run of the latest retry that was asked for and has not ended.
alter table anabranch.receiver_jobs add column awaited bigint;
update anabranch.receiver_jobs set awaited = run
where status in ('retry', 'aborted') and status <> 'done' and own_status = 'retry' and attempt = 0;

-- A replay gives one message several subjobs at a receiver. Of all their mended payloads, the highest version holds.
alter table anabranch.mended_payloads add column position bigint, add column version integer not null default 0,
    -- A time at which the channel's topic had the message at that position.
    add column seen bigint;
update anabranch.mended_payloads as mended set (position, seen) = (
    select position, (root >> 20) * 1000 from anabranch.receiver_jobs
    where (root, source, receiver, seq) = (mended.root, mended.source, mended.receiver, mended.seq)
);
create index mended_payloads_by_position on anabranch.mended_payloads (receiver, position);
