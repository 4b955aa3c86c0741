"""Helpers for real servers on loopback."""

import httpx


def answers(url, **options):
    try:
        return httpx.get(url, trust_env=False, **options).is_success
    except httpx.TransportError:
        return False
