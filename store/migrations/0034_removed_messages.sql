-- A message that was sent no later than `until` is in a tree that has been deleted. `term` is its key's `key_term`, or
-- 0 for any key.
create table anabranch.removed_messages (
    channel text not null,
    term bigint not null,
    until bigint not null,
    primary key (channel, term)
);
create index removed_messages_age on anabranch.removed_messages (until) where term <> 0;

-- A record's trail looks at aborted sources, whose unread messages may have any key.
create index concurrently sources_held on anabranch.sources (channel, root) where held;
