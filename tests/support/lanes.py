"""Runs numbered messages through an executor, with no broker, and records how each one ends."""

from anabranch.schemas.registry.models import ReceiverSpec
from anabranch.schemas.values.encoding import storable_result
from anabranch.services.worker.clock import Clock
from anabranch.services.worker.execution.executor import Executor, Listener
from anabranch.services.worker.execution.failures import describe_failure
from anabranch.services.worker.execution.hung_threads import FreedKeys
from anabranch.services.worker.execution.key_scheduler import KeyedWork
from anabranch.services.worker.execution.thread_pool import Stopped, awaitable
from anabranch.services.worker.execution.throttle import Throttle
from support.system import until


class Numbered(KeyedWork):
    def __init__(self, number, key, urgency=0):
        super().__init__(key, urgency)
        self.number = number


class Rig(Listener):
    def __init__(self, handler, freed=None, **policy):
        self.ended, self.aborted, policy = {}, set(), ReceiverSpec(channel="c", **{"backoff": 0} | policy)
        call = awaitable(handler, policy.concurrency)
        self.freed = freed or FreedKeys()
        self.executor = Executor(lambda tasks: call(tasks[0].number), self, policy, Clock(), Throttle())

    def submit(self, *keys, first=0):
        self.executor.submit([Numbered(number, key) for number, key in enumerate(keys, first)])

    async def run(self, *keys):
        self.submit(*keys)
        await until(lambda: len(self.ended) == len(keys))
        await self.executor.stop(1)
        return self.ended

    def unwanted(self, task):
        return Stopped("it was aborted") if task.number in self.aborted else None

    def succeeded(self, task, result, *_):
        self.ended[task.number] = "done", storable_result(result)

    def failed(self, task, status, error, *_):
        text = describe_failure(error).get("error")
        if status != "retry":
            self.ended[task.number] = status, task.attempt, text

    def overwritten(self, task, error):
        self.ended[task.number] = "overwritten", None
