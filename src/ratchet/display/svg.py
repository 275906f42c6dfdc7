"""Draws charts when a page is made, so that they need no script: they show offline, and print."""

import re
from typing import Any
from xml.etree import ElementTree

import altair as alt
import vl_convert
from markupsafe import Markup

from ratchet.display import page
from ratchet.display.charts import CONFIG, Chart
from ratchet.display.page import Card

SVG = "http://www.w3.org/2000/svg"
UNUSED = ("role", "aria-roledescription", "aria-hidden", "pointer-events", "class")
MOST_ZOOM = 1.15
AS_WIDE_AS_ARIAL = "font-size-adjust:ch-width 0.55"
"""Labels are placed by Arial's widths, so a wider font, such as DejaVu, is scaled to match."""
_LONG_SHARE = re.compile(r"\d+\.\d{6}(?=%)")
"""Vega writes a share as 42.500000%."""
ElementTree.register_namespace("", SVG)


def figure(chart: Chart) -> Markup:
    """Draw a chart as a figure of a page, with its caption."""
    return page.figure(card_of(chart))


def card_of(chart: Chart) -> Card:
    with alt.data_transformers.disable_max_rows():
        return _drawn(chart.to_dict(validate=False))


def render(spec: dict[str, Any]) -> tuple[dict[str, str], dict[str, Card]]:
    """Altair's renderer "ratchet", which draws any chart as a report does, with no network."""
    card = _drawn(spec)
    return page.fragment(page.figure(card), card)._repr_mimebundle_()


def _drawn(spec: dict[str, Any]) -> Card:
    """Draw a Vega-Lite chart. Each mark's description becomes a `<title>`, which is a tooltip."""
    root = ElementTree.fromstring(vl_convert.vegalite_to_svg(spec, config=CONFIG))
    for mark in list(root.iter()):
        description = mark.attrib.pop("aria-label", None)
        for name in UNUSED:
            mark.attrib.pop(name, None)
        for name in {"d", "transform"} & set(mark.attrib):  # a hundredth of a pixel is enough
            mark.set(name, re.sub(r"(\.\d\d)\d+(?![\de])", r"\1", mark.attrib[name]))
        if description and mark.tag != f"{{{SVG}}}g":
            tooltip = ElementTree.SubElement(mark, f"{{{SVG}}}title")
            tooltip.text = _LONG_SHARE.sub(lambda share: f"{float(share[0]):g}", description)
    caption = spec.get("description", "")
    root.attrib |= {"role": "img", "aria-label": caption or "A chart", "style": AS_WIDE_AS_ARIAL}
    width = round(MOST_ZOOM * float(root.attrib["width"]))
    return {"svg": ElementTree.tostring(root, "unicode"), "width": width, "caption": caption}
