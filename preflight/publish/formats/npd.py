"""The output of a node-problem-detector plug-in. Only 80 bytes are kept, so the id and the device come first."""

from __future__ import annotations

from ...model.report import Report
from ...model.text import truncate
from ..problems import problems
from .nagios import render_error
from .text import verdict_line

__all__ = ["EXIT_CODES", "render", "render_error"]

EXIT_CODES = {"pass": 0, "warn": 0, "fail": 1, "unknown": 3}


def render(report: Report) -> str:
    worst = next(iter(problems(report)), None)
    return truncate(f"{worst.finding or worst.title}: {worst.cause}" if worst else verdict_line(report).text, 79) + "\n"
