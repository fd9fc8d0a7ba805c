"""A robot that runs the flows and receivers of a Python app."""
