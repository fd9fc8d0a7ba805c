alter table anabranch.users add column password bytea;

create table anabranch.sessions (
    hash bytea primary key,
    -- Null for whoever signed in with the API's own token.
    owner text references anabranch.users on delete cascade,
    -- The hash of the password or token that it was opened with. When that is gone, so is the session.
    credential bytea,
    expires bigint not null
);

create table anabranch.sign_in_attempts (
    who bytea primary key,
    attempts integer not null,
    since bigint not null
);

-- Per receiver and ten seconds: the subjobs that ended, and the most that were seen waiting.
create table anabranch.activity (
    at bigint not null,
    receiver text not null,
    done integer not null default 0,
    failed integer not null default 0,
    backlog bigint not null default 0,
    primary key (at, receiver)
) with (fillfactor = 70);
