"""Adds the console to the API."""

from fastapi import FastAPI
from fastapi.staticfiles import StaticFiles

from ..api.routers import routers_in
from .rendering import FOLDER


def add_console(api: FastAPI) -> None:
    for router in routers_in("anabranch.services.console"):
        api.include_router(router)
    api.mount("/static", StaticFiles(directory=FOLDER / "static"))
