"""The order of the tests, and how the processes of a parallel run share them."""

from pathlib import Path

from xdist.scheduler import LoadFileScheduling

TESTS = Path(__file__).parents[1]
FOLDERS = "resilience", "upgrade", "deployment", "packaging", "store", "system", "unit"
"""Those with the longest files come first, so that the processes end together."""


def folder_of(item):
    return item.path.relative_to(TESTS).parts[0]


def in_order(items):
    """The shared deployment runs from its first test to the end, so the files that need it come as late as they can.

    The tests of one file keep their order.
    """
    late = {item.path for item in items if "system" in item.fixturenames or folder_of(item) == "unit"}
    return sorted(items, key=lambda item: (item.path in late, FOLDERS.index(folder_of(item))))


class Scheduling(LoadFileScheduling):
    """A process takes the next file in that order. It takes `deployment/` whole, whose servers are slow to start."""

    def __init__(self, config, log):
        config.option.loadscopereorder = False  # Or a file with one long test would come last.
        super().__init__(config, log)

    def _split_scope(self, nodeid):
        return "deployment" if nodeid.startswith("tests/deployment/") else super()._split_scope(nodeid)
