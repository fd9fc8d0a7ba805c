"""What a partition's next owner repeats, and what fills a window."""

import random

from anabranch.streams.consuming.offset_window import WINDOW_RECORDS, Window

AT = "topic", 0


def repeated(window, count):
    first, metadata = window.checkpoint()
    assert len(metadata) < 4050
    successor = Window(AT, first, metadata, topic_id="")
    return [offset for offset in range(first, count) if successor.add(offset, 1)]


def test_only_unsettled_records_fill_a_window_and_a_successor_repeats_only_those():
    window, stuck, count = Window(AT, 0, None, topic_id=""), [3, 70_001], 300_000
    for offset in range(count):
        window.add(offset, 1)
        window.settle([] if offset in stuck else [offset])
    assert window.load() == 2 / WINDOW_RECORDS
    assert repeated(window, count) == stuck
    for offset in range(count, count + WINDOW_RECORDS - 2):
        window.add(offset, 1)
    assert window.load() == 1


def test_a_bitmap_that_does_not_fit_is_cut_short_and_loses_no_record():
    window, count = Window(AT, 0, None, topic_id=""), 100_000
    unsettled = set(random.Random(1).sample(range(count), 9000))
    for offset in range(count):
        window.add(offset, 1)
    window.settle(set(range(count)) - unsettled)
    again = repeated(window, count)
    assert unsettled < set(again)
    assert {offset for offset in again if offset < 24_000} <= unsettled
