"""Where the API is unless told otherwise. The command line reads this at once, so it imports nothing."""

DEFAULT_PORT = 8750
DEFAULT_URL = f"http://127.0.0.1:{DEFAULT_PORT}"
