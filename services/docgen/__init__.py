"""Makes the files of `docs/reference/` and the SDK's stubs from the code.

`make reference` runs `main.py`, which writes what `pages.py`, `sdk_reference.py` and `option_types.py` produce. A test
fails if a file is out of date.
"""
