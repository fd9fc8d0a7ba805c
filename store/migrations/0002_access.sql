create table anabranch.departments (name text primary key);
insert into anabranch.departments values ('default');

create table anabranch.users (
    name text primary key,
    role text not null,
    departments text[] not null
);

create table anabranch.tokens (
    id bigint generated always as identity primary key,
    hash bytea not null unique,
    owner text not null references anabranch.users on delete cascade,
    note text,
    created bigint not null default anabranch.clock(),
    expires bigint
);

create table anabranch.audit (
    id bigint generated always as identity primary key,
    at bigint not null default anabranch.clock(),
    actor text not null,
    method text not null,
    path text not null,
    request bytea not null,
    status smallint
);

create table anabranch.idempotency_keys (
    key bytea primary key,
    fingerprint bytea not null,
    reply bytea,
    created bigint not null default anabranch.clock()
);
create index idempotency_keys_age on anabranch.idempotency_keys (created);
