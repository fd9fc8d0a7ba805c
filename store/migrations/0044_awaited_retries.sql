-- The run of the latest retry that was asked for and has not ended.
alter table anabranch.receiver_jobs add column awaited bigint;
update anabranch.receiver_jobs set awaited = run
where status in ('retry', 'aborted') and status <> 'done' and own_status = 'retry' and attempt = 0;
