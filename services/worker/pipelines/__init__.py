"""Runs the steps of pipelines.

Each cycle of `runner.py` saves what has ended and claims what the steps have room for, in one transaction under the
pipeline's row lock. `batch.py` runs a batch's tasks in order, and makes further passes over those that
`quick_retries.py` keeps through a short backoff. If the step has a channel, `publish_results.py` publishes the results,
and none of the tasks has succeeded unless Kafka takes them all.
"""
