"""Numbers as they are written, and the units after them."""

import re
from decimal import Decimal
from fractions import Fraction
from typing import NamedTuple

# A number as it is written, and its value. Values are exact fractions, never floats.

MAX_DIGITS = 1000
"""A longer number is keyed as it is written."""
SCALES = {"hundred": 2, "thousand": 3, "million": 6, "billion": 9, "trillion": 12}
SCALES |= {"lakh": 5, "crore": 7, "bn": 9, "milliard": 9, "milliarde": 9, "milliarden": 9}
SCALES |= dict.fromkeys(["millionen", "millón", "millones", "milhões", "milioni", "juta"], 6)
SCALE_SIGNS = {"百": 2, "千": 3, "万": 4, "萬": 4, "만": 4, "億": 8, "亿": 8, "억": 8}

_POWER = r"\^[-+]?[0-9]+|\^\{[-+]?[0-9]+\}|\^\([-+]?[0-9]+\)|[⁻⁺]?[⁰¹²³⁴⁵⁶⁷⁸⁹]+"
PLAIN_DIGITS = str.maketrans("⁰¹²³⁴⁵⁶⁷⁸⁹⁻⁺", "0123456789-+", "^{}()")
_SCALE = rf"[ ](?i:{'|'.join(SCALES)})s?(?![a-zà-ÿ])|[ ]?[{''.join(SCALE_SIGNS)}]"
NUMBER = rf"""
    (?P<sign>[-—]?)(?P<currency>\\?[$€£¥₹])?(?P<inner>-?)
    (?:
        (?:(?P<whole>[0-9]{{1,9}})[ ])?(?P<top>[0-9]+)/(?P<bottom>[0-9]+)(?![0-9]|[./][0-9])
      | (?:(?P<mixed>[0-9]{{1,9}})[ ]?)?\\[dt]?frac
        (?P<over>\{{-?[0-9]+\}}|[0-9])(?P<under>\{{[0-9]+\}}|[0-9])
      | (?:
            (?P<digits>
                [1-9][0-9]{{0,2}}(?P<gap>,\\!|,|\{{,\}}|\\[,;: ]|[ '_~])[0-9]{{3}}
                    (?:(?P=gap)[0-9]{{3}})*(?![0-9])
              | [1-9][0-9]?(?:,[0-9]{{2}})+,[0-9]{{3}}(?![0-9])                 # 1,00,000
              | [1-9][0-9]{{0,2}}(?:\.[0-9]{{3}}){{2,}}(?![0-9])                # 1.234.567
              | [1-9][0-9]{{0,2}}\.[0-9]{{3}}(?=,[0-9])                         # 1.234,5
              | [0-9]+
            )
            (?:\.(?P<decimals>[0-9]+)|(?:,|\{{,\}})(?P<after_comma>[0-9]+)(?![,.]?[0-9]))?
          | \.(?P<only_decimals>[0-9]+)
        )
        (?:[eE](?P<exponent>[-+]?[0-9]+)
          | [ ]?(?:[×x*·]|\\times|\\cdot)[ ]?10(?P<power>{_POWER}))?
        (?P<opaque>(?:[,.:/_][0-9]+|{_POWER})*(?:[kM](?![A-Za-z]))?)
    )
    (?P<scale>(?:{_SCALE})*)
"""
"""A verbose pattern. `opaque` is a tail that makes it something else, as in 10:30, 2^10 or 4k."""
# After a caret it is a power, as in "12 m^2". After a letter it is part of a name, as in "CO2".
_START = r"(?<![0-9^])(?<!\^[{-])(?<!\^\{-)(?:(?<![A-Za-z)\].])|(?<=[)\].x])(?=[0-9$])|(?=\\))"
ANYWHERE = re.compile(rf"(?:{_START}|(?<=USD|EUR|GBP|CHF|INR)|(?<=\bR[sp]))" + NUMBER, re.VERBOSE)


def canonical(match: re.Match[str]) -> str:
    """Of a match of `NUMBER`."""
    written = match.string[match.start("sign") : match.end()]
    if len(written) > MAX_DIGITS:
        return written
    if written.isdecimal():  # most answers, and they need no arithmetic
        return str(int(written))
    top, bottom = match["top"] or match["over"], (match["bottom"] or match["under"] or "1")
    exponent = int((match["exponent"] or match["power"] or "0").translate(PLAIN_DIGITS))
    if match["opaque"] or abs(exponent) > MAX_DIGITS or not int(bottom.strip("{}")):
        return written  # it is never merged with a part of itself
    if top:
        whole = int(match["whole"] or match["mixed"] or 0)
        value = whole + Fraction(int(top.strip("{}")), int(bottom.strip("{}")))
    else:
        units = re.sub(r"[^0-9]", "", match["digits"] or "0")
        decimals = match["decimals"] or match["after_comma"] or match["only_decimals"] or "0"
        value = Fraction(f"{units}.{decimals}") * Fraction(10) ** exponent
    for word in re.findall(r"[a-zà-ÿ]+|\S", match["scale"].lower()):
        value *= 10 ** (SCALE_SIGNS.get(word) or SCALES.get(word) or SCALES[word[:-1]])
    return spell(-value if match["sign"] or match["inner"] else value)


def spell(value: Fraction) -> str:
    """A whole number, a finite decimal, or else a fraction in lowest terms."""
    if value.denominator == 1:
        return str(value.numerator)
    places = value.denominator.bit_length()
    scaled = value * 10**places
    if scaled.denominator != 1:
        return str(value)
    sign, digits, _ = Decimal(scaled.numerator).as_tuple()
    return f"{Decimal((sign, digits, -places)):f}".rstrip("0")


def value_of(answer: str) -> Fraction | None:
    """The value of a canonical numeric answer."""
    plain = len(answer) <= MAX_DIGITS and re.fullmatch(r"-?[0-9]+(\.[0-9]+|/[1-9][0-9]*)?", answer)
    return Fraction(answer) if plain else None


# The units that can be told apart after a number, and their sizes.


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
