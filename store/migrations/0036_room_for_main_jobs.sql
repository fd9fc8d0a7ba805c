-- Main jobs are started, claimed and finished a page at a time. With room for a second version of each row, the updates
-- that change no indexed column stay on the page and write to no index.
alter table anabranch.main_jobs set (fillfactor = 50);
