"""A page with its record: writing both, and telling whether those on disk are the same."""

import json
import re
from pathlib import Path

from markupsafe import Markup

from ratchet.build import index
from ratchet.display.page import Card, page
from ratchet.draws.draw import digest
from ratchet.records.writing import replacing


class Page:
    def __init__(
        self, question: str, body: Markup, card: Card, command: str, kind: str = ""
    ) -> None:
        self.html = page(question, body, command, kind)
        words = re.sub("<[^>]*>", " ", body).split()  # a chart's geometry varies by machine
        self.record = index.Record(
            version=index.VERSION, question=question, card=card, figures=digest(words)
        )

    def is_at(self, path: Path) -> bool:
        known = index.record_of(path)
        return known is not None and known["figures"] == self.record["figures"]

    def write(self, path: Path) -> None:
        write(path, self.html)
        write(index.record_path(path), json.dumps(self.record) + "\n")


def write(path: Path, text: str) -> None:
    with replacing(path) as file:
        file.write(text)
