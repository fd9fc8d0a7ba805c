"""An option or a setting that is given twice."""

import pytest
from typer.testing import CliRunner

from anabranch.services.cli.main import cli


@pytest.mark.parametrize(
    ("command", "is_refused"),
    [
        ("jobs list --status error --status aborted", True),
        ("pipelines delete orders --key=a --key b", True),
        ("jobs start sync customer=1 customer:=2", True),
        ("alerts set ops on=job_failed on=job_recovered", True),
        ("queues resources invoices --tag a --tag b --json --json", False),
    ],
)
def test_several_values_are_refused_where_only_the_last_would_count(monkeypatch, command, is_refused):
    monkeypatch.delenv("ANABRANCH_TOKEN", raising=False)
    result = CliRunner().invoke(cli, command)
    assert ("takes one value" in result.output, "give a token" in str(result.exception)) == (is_refused, not is_refused)
