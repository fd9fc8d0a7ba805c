"""Probes, metrics, logs, traces and the doctor.

A probe or a scrape comes to `probes.py`, which has threads of its own so that it can answer for a blocked event loop.
`health.py` says whether the process is alive and ready, and the API adds the whole system's metrics from `gauges.py`.
`logs.py` keeps the settings' secrets out of the log. While tracing is off, `tracing.py` wraps nothing.
"""
