-- If the steps were reordered while the batch ran: those that any of its tasks has yet to pass.
alter table anabranch.batch_leases add column owed text[];
