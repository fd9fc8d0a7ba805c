"""The migration that splits the table of resources."""

from support.old_schemas import database_before

from anabranch.store import migrate

FILL = """
    insert into anabranch.resources (queue, id, priority, created, updated, available, expires, status, attempts,
        abandoned, settled, holder, read_lock, write_lock, tags, reference, value, result, history)
    select n % 2, n, n + 10, n + 20, n + 30, n + 40, n + 50, (enum_range(null::anabranch.resource_status))[n], n + 60,
        n = 4, n = 3, gen_random_uuid(), gen_random_uuid(), gen_random_uuid(), array['t' || n], nullif(n, 1),
        convert_to(repeat('1', n), 'UTF8'), '"paid"', array['h' || n]
    from generate_series(1, 4) as n returning *, octet_length(value) as value_bytes
"""
READ = "select * from anabranch.resource_states join anabranch.resource_values using (queue, id) order by id"


async def test_resources_stay_whole_and_have_statistics(postgres):
    async with database_before(postgres, "0040") as database:
        before = await database.fetch(FILL)
        await migrate.migrate(database)
        assert list(map(dict, await database.fetch(READ))) == list(map(dict, before))
        analysed = "select distinct tablename from pg_stats where tablename in ('resources', 'resource_values')"
        assert len(await database.fetch(analysed)) == 2
