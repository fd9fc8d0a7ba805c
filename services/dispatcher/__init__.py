"""The service that does the upkeep."""
