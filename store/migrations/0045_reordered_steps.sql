-- If the steps were reordered while the batch ran: those that its tasks had not passed when it was claimed.
alter table anabranch.batch_leases add column owed text[];
