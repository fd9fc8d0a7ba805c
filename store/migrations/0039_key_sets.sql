-- The key terms of a source that has many, in rows of up to 200. A source's keys are here or in search_terms, never in
-- both. Its receivers are always in search_terms.
create table anabranch.key_sets (
    root bigint not null,
    source bigint not null,
    terms bigint[] not null
);
create index key_sets_source on anabranch.key_sets (root, source);

-- A GIN index never forgets a value that it has held. So it holds only 24 bits of each term, which bounds its size
-- however many keys pass through it.
create function anabranch.term_slots(terms bigint[]) returns integer[] language sql immutable parallel safe
return array(select (term & 16777215)::integer from unnest(terms) as term);
create index key_sets_slots on anabranch.key_sets using gin (anabranch.term_slots(terms))
    with (gin_pending_list_limit = 64);
