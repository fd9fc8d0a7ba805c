-- Subjobs whose failure was reported without their message, which the dispatcher has yet to copy from Kafka.
create table anabranch.copies_due (
    root bigint not null,
    source bigint not null,
    receiver text collate "C" not null,
    seq integer not null,
    primary key (root, source, receiver, seq)
);
