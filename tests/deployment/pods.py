"""Runs a rendered pod as a local process, doing what a kubelet would with its spec.

Its ports become free ones and its mounts folders. Nothing else of the command or the environment changes.
bubblewrap gives it the spec's user and a read-only file system. Only its /tmp and the tests' own folder take writes.
"""

import asyncio
import contextlib
import itertools
import os
import sys
from pathlib import Path

import aiohttp
import psutil
from support.system import APPS, until

from anabranch.services.local.processes import free_ports

from .tools import PROJECT, bubblewrap

numbers = itertools.count()


class Pod:
    def __init__(self, template, secrets, folder, processes, **more):
        spec, self._processes = template["spec"], processes
        [self.container] = spec["containers"]
        self.name = f"{template['metadata']['labels']['app.kubernetes.io/component']}-{next(numbers)}"
        self.log, declared = folder / f"{self.name}.log", self.container.get("ports", [])
        self.ports = {port["name"]: free for port, free in zip(declared, free_ports(0, 0), strict=False)}
        ports = {str(port["containerPort"]): str(self.ports[port["name"]]) for port in declared}
        root, volumes = folder / self.name, {volume["name"]: volume for volume in spec["volumes"]}
        mounts = {mount["mountPath"]: volumes[mount["name"]] for mount in self.container["volumeMounts"]}
        for path, volume in mounts.items():
            (place := root / path.lstrip("/")).mkdir(parents=True)
            for key, content in secrets[volume["secret"]["secretName"]].items() if "secret" in volume else ():
                (place / key).write_text(content)

        def resolve(variable):
            if reference := variable.get("valueFrom", {}).get("secretKeyRef"):
                return secrets[reference["name"]][reference["key"]]
            if "valueFrom" in variable:
                return {"metadata.name": self.name}[variable["valueFrom"]["fieldRef"]["fieldPath"]]
            value = variable["value"]
            return f"{root}{value}" if value.startswith(tuple(mounts)) else ports.get(value, value)

        self.environment = {variable["name"]: resolve(variable) for variable in self.container["env"]}
        self.environment |= {"PATH": f"{Path(sys.executable).parent}:{os.defpath}", "HOME": "/tmp"}
        self.environment |= {"TEST_FOLDER": str(folder), "PYTHONPATH": str(APPS), **more}
        command = [ports.get(word, word) for word in self.container["command"] + self.container["args"]]
        for name, value in self.environment.items():
            command = [word.replace(f"$({name})", value) for word in command]
        confined = [*self._sandbox(spec["securityContext"], root, folder), *command]
        self.child = processes.start(self.name, confined, self.log, env=self.environment, cwd=root)

    def _sandbox(self, user, root, folder):
        if not bubblewrap():
            return []
        whole = "--ro-bind" if self.container["securityContext"]["readOnlyRootFilesystem"] else "--bind"
        words = [bubblewrap(), "--die-with-parent", "--unshare-user", "--cap-drop", "ALL"]
        words += "--uid", user["runAsUser"], "--gid", user["runAsGroup"]
        words += whole, "/", "/", "--dev", "/dev", "--bind", root / "tmp", "/tmp", "--bind", folder, folder
        for place in PROJECT, sys.prefix, sys.base_prefix, root:  # Any of them may be under /tmp.
            words += whole, place, place
        return map(str, words)

    @property
    def process(self):
        """The container's own process, once it has started. bubblewrap passes no signal on to it."""
        started = psutil.Process(self.child.process.pid)
        return started.children()[0] if bubblewrap() else started

    def url(self, port="http"):
        return f"http://127.0.0.1:{self.ports[port]}"

    async def get(self, path, port="internal"):
        async with aiohttp.request("GET", self.url(port) + path) as response:
            return response.status, await response.text()

    async def probe(self, kind):
        asked = self.container[f"{kind}Probe"]["httpGet"]
        return await self.get(asked["path"], asked["port"])

    async def answers(self, kind, status=200, saying=""):
        async def check():
            self.child.check()
            with contextlib.suppress(aiohttp.ClientConnectionError):
                got, text = await self.probe(kind)
                return got == status and saying in text

        await until(check)

    async def ready(self):
        for kind in "startup", "readiness", "liveness":
            await self.answers(kind)
        return self

    async def ended(self):
        assert await asyncio.to_thread(self.child.process.wait) == 0, self.log.read_text()

    async def terminate(self):
        self.process.terminate()
        await self.ended()
        self._processes.stop(self.child)
