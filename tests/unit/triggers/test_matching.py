import pytest

from anabranch.schemas.errors import PermanentError, Skip
from anabranch.schemas.values.matching import exclusion


@pytest.mark.parametrize(
    ("wanted", "value", "expected"),
    [
        (["error", "aborted"], "aborted", True),
        (["error", "aborted"], "done", False),
        (["error", "aborted"], ["error", "aborted"], True),
        (["error", "aborted"], ["error"], False),
        ([[1, 2], None], [1, 2], True),
        ([[1, 2], None], None, True),
        ([0, 1], True, False),
        ([], [], True),
        ("a", ["a"], False),
        (1, 1.0, True),
    ],
)
def test_a_list_matches_any_of_its_members_or_an_equal_list(wanted, value, expected):
    assert (exclusion({"order.state": wanted}, (), {"order": {"state": value}}) is None) is expected
    assert isinstance(exclusion({"order.state": wanted}, None, {"order": "state"}), PermanentError)


@pytest.mark.parametrize(
    ("match", "record", "said"),
    [
        ({"regoin": "DE"}, {"id": 1, "region": "DE"}, "`regoin`, which this message lacks: it has `id`, `region`."),
        (
            {"kind": "order", "stat": 1},
            {"kind": "order", "state": 1},
            "list `stat` in the receiver's `skip_if_missing`",
        ),
        ({"to.regoin": "DE"}, {"to": {"region": "DE"}}, "`to` has `region`."),
        ({"items.sku": "a"}, {"items": [{"sku": "a"}]}, "`items` is a list."),
        ({"gone": None}, {}, "it has no fields."),
        ({"region": "DE"}, None, "it is a tombstone"),
        ({"region": "DE"}, 7, "it is a number."),
        ({"region": "DE"}, {f"f{n}": n for n in range(1000)}, "`f19` and 980 more."),
        ({"level": 1}, {"level": "1"}, "`level` is text in this message, and `match` compares it with a number."),
        ({"level": ["1", None]}, {"level": 2}, "is a number in this message, and `match` compares it with text."),
        ({"paid": True}, {"paid": 1}, "compares it with true or false."),
        ({"state": "paid"}, {"state": {"string": "paid"}}, "is an object"),
        ({"tags": "vip"}, {"tags": ["vip"]}, "is a list"),
        ({"tags": ["vip", "new"]}, {"tags": ["vip"]}, "is a list"),
    ],
)
def test_what_may_be_a_mistake_in_match_fails_at_a_receiver_and_starts_no_job(match, record, said):
    reason = exclusion(match, (), record)
    assert type(reason) is PermanentError and exclusion(match, None, record) is not None
    assert said in str(reason)


@pytest.mark.parametrize(
    ("match", "record"),
    [
        ({"state": "paid", "kind": "order"}, {"kind": "customer"}),
        ({"kind": "order", "level": 1}, {"kind": "customer", "level": "1"}),
        ({"state": "paid", "optional": 1}, {}),
        ({"optional": 1}, None),
        ({"level": 1}, {"level": 2.5}),
        ({"level": 1}, {"level": None}),
        ({"level": [1, "1"]}, {"level": "2"}),
        ({"gone": None}, {"gone": "today"}),
        ({"order.state": "paid"}, {"order": None}),
        ({"tags": ["vip", "new"]}, {"tags": ["old"]}),
        ({"tags": [["vip", "new"]]}, {"tags": ["vip"]}),
    ],
)
def test_a_message_that_one_field_rules_out_is_skipped_whatever_the_others(match, record):
    assert type(exclusion(match, ["optional"], record)) is Skip
