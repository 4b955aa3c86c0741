"""Print the JSON Schema of the report."""

from __future__ import annotations

import argparse
import json

from ...model.report import Report
from ..parser import Parser


def add_arguments(parser: Parser) -> None:
    """Adds nothing: it has no arguments."""


def run(options: argparse.Namespace) -> tuple[str, int]:
    from ...model.saved import adapter

    schema = {"$schema": "https://json-schema.org/draft/2020-12/schema", **adapter(Report).json_schema()}
    return json.dumps(schema, indent=2) + "\n", 0
