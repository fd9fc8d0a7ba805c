-- If the steps were reordered while the batch ran: those that its tasks have yet to pass, and those behind them.
alter table anabranch.batch_leases add column owed text[], add column passed text[];
