"""How the client raises refusals, and what it repeats when the API is away."""

import pydoc
import socket

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from anabranch import sdk
from anabranch.schemas.errors import ERRORS, error_from_problem
from anabranch.sdk import Client, transport


@pytest.fixture(autouse=True)
def pauses(monkeypatch):
    """One entry for each pause before a repeat, which here takes no time."""
    made = []
    monkeypatch.setattr(transport, "backoff", lambda *_: made.append(None) or 0)
    return made


def test_a_star_import_brings_the_public_names_and_replaces_no_variable_with_a_module():
    program = {"app": "mine", "client": "mine"}
    exec("from anabranch.sdk import *", program)
    assert (program["app"], program["client"], program["Client"]) == ("mine", "mine", Client)
    assert "class App" in pydoc.plain(pydoc.render_doc(sdk))


def test_each_code_has_one_class_which_the_sdk_exports():
    for code, kind in ERRORS.items():
        error = error_from_problem(kind.http_status, code, "the text")
        assert (type(error), error.code, str(error)) == (getattr(sdk, kind.__name__), code, "the text")
    exported = {each for each in vars(sdk).values() if isinstance(each, type) and issubclass(each, sdk.AnabranchError)}
    assert exported == set(ERRORS.values())
    later = error_from_problem(409, "later", "the text")
    assert (type(later), later.code, later.http_status) == (sdk.AnabranchError, "later", 409)


async def test_a_wrong_url_fails_at_once_and_an_api_that_has_answered_is_waited_for(pauses):
    async def answer(_):
        return web.json_response({"items": [], "next": None})

    async def gateway(_):
        return web.Response(status=502)

    app = web.Application()
    app.add_routes([web.get("/api/v1/flows", answer), web.get("/api/v1/users", gateway)])
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        async with TestServer(app, host="127.0.0.1") as server, Client(str(server.make_url("")), "t") as client:
            for url in f"http://127.0.0.1:{unused.getsockname()[1]}", f"{client.url}/wrong", "127.0.0.1":
                async with Client(url, "t") as wrong:
                    with pytest.raises(sdk.UnreachableError):
                        await wrong.flows()
            assert not pauses
            with pytest.raises(sdk.UnreachableError, match="502"):
                await client.users()
            assert (len(pauses), await client.flows()) == (24, [])
            await server.close()
            with pytest.raises(sdk.UnreachableError):
                await client.flows()
            assert len(pauses) == 48


@pytest.mark.parametrize("empty", [[], (), set()])
async def test_an_empty_list_is_refused_as_a_filter_unless_the_filter_takes_a_list(empty):
    asked = []

    async def answer(request):
        asked.append(request.path_qs)
        return web.json_response({"items": [], "next": None})

    app = web.Application()
    app.add_routes([web.get("/{path:.*}", answer)])
    async with TestServer(app, host="127.0.0.1") as server, Client(str(server.make_url("")), "t") as client:
        with pytest.raises(sdk.InvalidError, match="flow takes one value"):
            await anext(client.jobs(flow=empty))
        with pytest.raises(sdk.InvalidError, match="status takes one value"):
            await client.count_jobs(status=empty)
        await client.resource_page("q", tags=empty)
    assert asked == ["/api/v1/queues/q/resources"]
