"""Log records as text or JSON, with their job's id and without the settings' secrets."""

import json
import logging
import threading
from contextvars import ContextVar
from datetime import UTC, datetime
from functools import lru_cache

from opentelemetry.trace import format_trace_id, get_current_span

from ...schemas.jobs.ids import JobId
from ...schemas.settings import Settings
from ...schemas.values.masking import hide_secrets, learn_secrets
from ..worker.execution import log_capture

main_job: ContextVar[int | None] = ContextVar("main_job", default=None)

_MILLISECONDS = [f"{number:03}" for number in range(1000)]


def set_up_logging(settings: Settings) -> None:
    learn_secrets(settings.secret_values())
    handler = logging.StreamHandler()
    handler.setFormatter((_Json if settings.log_format == "json" else _Text)())
    logging.basicConfig(level=settings.log_level, handlers=[handler])
    logging.captureWarnings(True)
    threading.excepthook = _log_failed_thread
    # A new broker says this until it has made its topic for offsets.
    coordinator = logging.getLogger("aiokafka.consumer.group_coordinator")
    coordinator.addFilter(lambda each: "[Error 15]" not in each.getMessage())
    for chatty in "faust", "mode", "aiokafka", "anabranch.streams.rollup.faust_driver":
        logging.getLogger(chatty).setLevel(logging.INFO if settings.log_level == "DEBUG" else logging.ERROR)


def _log_failed_thread(failure: threading.ExceptHookArgs) -> None:
    name = failure.thread and failure.thread.name
    logging.getLogger("anabranch").error("thread %s failed", name, exc_info=failure.exc_value)


@lru_cache(maxsize=2)
def _second(timestamp: int) -> str:
    return datetime.fromtimestamp(timestamp).isoformat(" ")


class _Text(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        text = hide_secrets(log_capture.record_text(record))
        time = f"{_second(int(record.created))},{_MILLISECONDS[int(record.msecs)]}"
        return f"{time} {record.levelname} {record.name}: {text}"


class _Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        entry = {"time": time, "level": record.levelname, "logger": record.name}
        entry["message"] = hide_secrets(record.getMessage())
        if record.exc_info:
            entry["exception"] = hide_secrets(self.formatException(record.exc_info))
        if job := _current_job():
            entry |= {"job_id": str(job), "root_id": str(JobId(job.root))}
        if (span := get_current_span().get_span_context()).is_valid:
            entry["trace_id"] = format_trace_id(span.trace_id)
        return json.dumps(entry)


def _current_job() -> JobId | None:
    """A receiver's job is found through its capture, so that it pays for an id only when it logs."""
    lines = log_capture.current.get()
    if isinstance(job := getattr(lines and lines.subject, "id", None), JobId):
        return job
    return None if (root := main_job.get()) is None else JobId(root)
