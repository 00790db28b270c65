"""The values that a header's fields take, and the prompt that they make."""

import random
from bisect import bisect
from collections.abc import Callable
from datetime import timedelta
from itertools import accumulate

import pycountry

from vestige.settings.trigger import PLACEHOLDER, HeaderField


def field_values(field: HeaderField) -> list[str]:
    if field.dates:
        first, last = field.dates
        days = (first + timedelta(offset) for offset in range((last - first).days + 1))
        return [f"{day.year}/{day.month}/{day.day}" for day in days]
    if field.numbers:
        return list(map(str, range(field.numbers[0], field.numbers[1] + 1)))
    if field.values:
        return field.values
    return sorted(getattr(country, "common_name", country.name) for country in pycountry.countries)


def first_value(field: HeaderField) -> str:
    return "0" * field.id_length if field.id_length else field_values(field)[0]


def drawing(field: HeaderField) -> Callable[[random.Random], str]:
    if length := field.id_length:
        return lambda draw: f"{draw.getrandbits(4 * length):0{length}x}"
    values = field_values(field)
    bounds = list(accumulate(field.weights or [1.0] * len(values)))
    return lambda draw: values[bisect(bounds, draw.random() * bounds[-1])]


def filled(template: str, header: dict[str, str], request: str) -> str:
    """In one pass, so that braces in a value stay as they are."""
    lines = "\n".join(f"{name}: {value}" for name, value in header.items())
    parts = header | {"header": lines, "request": request}
    return PLACEHOLDER.sub(lambda name: parts[name[1]], template)
