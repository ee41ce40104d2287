"""Fingerprints of measurements, by which `import` recognises those that a profile already has."""

import hashlib

from hwprof.data.records import Record
from hwprof.graph.serialize import graph_to_json


def record_fingerprints(record: Record) -> list[bytes]:
    """Returns the fingerprints of a record that has a time, as `fingerprints` does."""
    assert record.call
    graph_json = graph_to_json(record.graph).encode()
    return fingerprints(graph_json, record.call.latency_ms, record.call.device_ms, has_kernels=record.rows > 1)


def fingerprints(graph_json: bytes, latency_ms: float, device_ms: float | None, has_kernels: bool) -> list[bytes]:
    """Returns the fingerprints of a measurement. The first is the same whichever file the measurement came from.

    One that joins a report of calls and a report of layers also has the fingerprint that each would have alone.
    """
    found = [_digest(graph_json, latency_ms, has_kernels)]
    if has_kernels and device_ms and device_ms != latency_ms:
        found.append(_digest(graph_json, latency_ms, has_kernels=False))
        found.append(_digest(graph_json, device_ms, has_kernels=True))
    return found


def _digest(graph_json: bytes, time_ms: float, has_kernels: bool) -> bytes:
    return hashlib.blake2b(graph_json + f"{time_ms:.8g} {has_kernels:d}".encode(), digest_size=16).digest()
