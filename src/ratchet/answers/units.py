"""The units that can be told apart after a number, and their sizes."""

import re
from fractions import Fraction
from typing import NamedTuple


class Measure(NamedTuple):
    measures: str
    size: Fraction


_SIZES = {
    "length": {
        "mm, millimetre, millimeter": "1/1000",
        "cm, centimetre, centimeter": "1/100",
        "m, metre, meter": "1",
        "km, kilometre, kilometer": "1000",
        "inch, inches": "0.0254",
        "ft, foot, feet": "0.3048",
        "yd, yard": "0.9144",
        "mi, mile": "1609.344",
    },
    "mass": {
        "mg, milligram": "1/1000",
        "g, gram": "1",
        "kg, kilogram, kilo": "1000",
        "tonne": "1000000",
        "oz, ounce": "28.349523125",
        "lb": "453.59237",
    },
    "time": {
        "ms, millisecond": "1/1000",
        "s, sec, second": "1",
        "min, minute": "60",
        "h, hr, hour": "3600",
        "day": "86400",
        "week": "604800",
    },
    "calendar time": {"month": "1", "yr, year": "12"},
    "volume": {"ml, mL, millilitre, milliliter": "1/1000", "l, L, litre, liter": "1"},
    "speed": {"m/s": "1", "km/h, kph": "5/18", "mph": "0.44704"},
    "energy": {"J, joule": "1", "kJ, kilojoule": "1000"},
    "power": {"W, watt": "1", "kW, kilowatt": "1000"},
    "force": {"N, newton": "1", "kN": "1000"},
    "Celsius": {"°C, ° C, degrees C, degrees Celsius": "1"},
    "Fahrenheit": {"°F, ° F, degrees F, degrees Fahrenheit": "1"},
    "dollars": {"$, USD, dollar": "1", "¢, cent": "1/100"},
    "euros": {"€, EUR, euro": "1"},
    "pounds sterling": {"£, GBP": "1"},
}
UNITS = {
    name + plural: Measure(measures, Fraction(size))
    for measures, sizes in _SIZES.items()
    for names, size in sizes.items()
    for name in names.split(", ")
    for plural in (("", "s") if len(name) > 2 or name in ("hr", "lb", "yr") else ("",))
}
_NAMES = "|".join(map(re.escape, sorted(UNITS, key=len, reverse=True)))
UNIT = re.compile(rf"(?:\\[,; ]|[ ~]){{0,3}}({_NAMES})(?![\w/^$]| per\b| an? )")
"""One that is part of another, as in "m²" or "miles an hour", is not known."""
