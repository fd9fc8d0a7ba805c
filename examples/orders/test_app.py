import pytest
from app import app

from anabranch.sdk import PermanentError
from anabranch.sdk.testing import run_task


def test_a_payment_lowers_the_balance():
    results = run_task(app, "orders", {"customer": 7, "kind": "paid", "cents": 250})
    assert (results["book"]["change"], results["notify"]) == (-250, "customer 7: -250 cents")


def test_an_order_without_a_price_is_refused():
    with pytest.raises(PermanentError):
        run_task(app, "orders", {"customer": 7, "kind": "placed", "cents": 0})
