"""What runs: the API, the worker, the dispatcher, the local stack and the command line."""
