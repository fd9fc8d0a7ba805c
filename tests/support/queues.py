"""What the tests of resource queues share."""

import itertools

import pytest

from anabranch.sdk import AnabranchError

numbers = itertools.count()


async def new_queue(client, resources=0, **settings):
    """A queue whose resources have the values 0, 1, 2 and so on."""
    name = (await client.put_queue(f"queue-{next(numbers)}", **settings)).name
    for first in range(0, resources, 10_000):
        await client.add_resources(name, ({"value": n} for n in range(first, min(first + 10_000, resources))))
    return name


async def refusal(call):
    with pytest.raises(AnabranchError) as raised:
        await call
    return raised.value.code


async def statuses(client, queue):
    return [resource.status async for resource in client.resources(queue)]


async def counts(client, queue):
    return {status: count for status, count in (await client.queue(queue)).counts.items() if count}


def values(taken):
    return [resource.value for resource in taken.items]
