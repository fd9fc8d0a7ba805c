alter table anabranch.outbox add column created bigint not null default anabranch.clock();

-- The W3C trace context of the request that started it, while tracing is on.
alter table anabranch.main_jobs add column traceparent text;
