"""Finds the routes of the API and of the console, so that no list of their modules is kept."""

from importlib import import_module
from pkgutil import walk_packages

from fastapi import APIRouter


def routers_in(package: str) -> list[APIRouter]:
    """The `router` of each module in the package and below it, in the order of their paths."""
    modules = (import_module(each.name) for each in walk_packages(import_module(package).__path__, f"{package}."))
    return [each.router for each in modules if hasattr(each, "router")]
