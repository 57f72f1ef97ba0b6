"""Pydantic's errors on one line."""

from pydantic import ValidationError


def describe_faults(error: ValidationError) -> str:
    descriptions = []
    for fault in error.errors():
        key = ".".join(map(str, fault["loc"]))
        message = "unknown key" if fault["type"] == "extra_forbidden" else fault["msg"]
        descriptions.append(f"{key}: {message}" if fault["loc"] else message)
    return "; ".join(descriptions)
