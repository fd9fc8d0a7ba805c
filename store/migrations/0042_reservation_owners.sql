-- The request that holds a key which has no reply yet.
alter table anabranch.idempotency_keys add owner uuid;
