"""Routers are found by their modules, so their order must not decide which route gets a request."""

from itertools import permutations

import pytest

from anabranch.services.api.routers import routers_in


@pytest.mark.parametrize("package", ["anabranch.services.api", "anabranch.services.console"])
def test_no_route_could_take_a_request_from_one_in_another_module(package):
    routers = routers_in(package)
    assert len(routers) > 10
    assert [
        (one.path, other.path)
        for first, second in permutations(routers, 2)
        for one in first.routes
        for other in second.routes
        if one.methods & other.methods and overlap(one.path.split("/"), other.path.split("/"))
    ] == []


def overlap(one, other):
    return len(one) == len(other) and all(a == b or "{" in a + b for a, b in zip(one, other, strict=True))
