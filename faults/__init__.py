"""A fault suite: a load, a nemesis, and a checker that shares no logic with what it checks."""
