-- The `noticed` of the latest gap for which the repeats that it cut off have been looked for.
alter table anabranch.gaps add repeats_checked bigint not null default 0;
