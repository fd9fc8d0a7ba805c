"""The `anabranch_client` fixture. pytest loads this in every project that has Anabranch, so it imports little."""

from collections.abc import Generator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from ...sdk import BlockingClient


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addini(
        "anabranch_app", "The app that `anabranch_client` runs: `module:name` or `file.py`.", default="app.py"
    )


@pytest.fixture(scope="session")
def anabranch_client(pytestconfig: pytest.Config) -> Generator["BlockingClient"]:
    """An admin's client for a throwaway Kafka and PostgreSQL, with every service and a worker for your app."""
    from ...sdk import BlockingClient
    from .deployment import deploy

    with (
        deploy(None, str(pytestconfig.getini("anabranch_app"))) as deployment,
        BlockingClient(deployment.variables["ANABRANCH_URL"], deployment.variables["ANABRANCH_TOKEN"]) as client,
    ):
        yield client
