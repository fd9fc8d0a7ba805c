"""A request's body is parsed by the middleware, and routes take the value from there."""

import asyncio
import json
import random
from types import SimpleNamespace

import pytest
from fastapi import APIRouter, FastAPI

from anabranch.schemas.values.exact import decode_exactly
from anabranch.services.api.bodies import ExactRoute, JsonRoute
from anabranch.services.api.middleware import RequestMiddleware
from anabranch.services.api.routers import routers_in

EDGES = ["-0", "-0.0", "1E2", "1e400", "1e-400", "5e-324", "9007199254740993", "9" * 400, "0.10000000000000000001"]


def test_every_route_with_a_body_reuses_the_parsed_one():
    routes = [route for each in routers_in("anabranch.services.api") for route in each.routes if route.body_field]
    assert {type(route) for route in routes} == {JsonRoute, ExactRoute}


@pytest.mark.parametrize(("route_class", "parse"), [(JsonRoute, json.loads), (ExactRoute, decode_exactly)])
async def test_a_route_gets_what_its_own_parse_would_give(route_class, parse):
    api, router, chance, seen = FastAPI(), APIRouter(route_class=route_class), random.Random(1), []

    @router.post("/api/echo")
    async def echo(body: dict) -> None:
        seen.append(repr(body))

    api.include_router(router)
    api.add_middleware(RequestMiddleware)
    api.state.shared = SimpleNamespace(platform=SimpleNamespace(settings=SimpleNamespace(token="token")))
    drawn = [f"0.{chance.randrange(10 ** chance.randint(1, 20))}e{chance.randint(-120, 120)}" for _ in range(200)]
    bodies = [f'{{"twice": 1, "n": [{n}], "text": "\\u0000\\ud83d\\ude00", "twice": 2}}' for n in EDGES + drawn]
    for body in bodies:
        scope, inbox = {"type": "http", "method": "POST", "path": "/api/echo", "query_string": b""}, asyncio.Queue()
        inbox.put_nowait({"type": "http.request", "body": body.encode()})
        await api(scope | {"headers": [(b"authorization", b"Bearer token")]}, inbox.get, asyncio.Queue().put)
    assert seen == [repr(parse(body)) for body in bodies]
