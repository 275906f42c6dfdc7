"""An IPython extension for the kernels that build reports: charts and tables become plain HTML."""

from functools import partial
from typing import Any

import altair as alt
import pandas as pd

from ratchet.report import html, svg


def load_ipython_extension(shell: Any) -> None:
    alt.data_transformers.disable_max_rows()
    alt.renderers.register("report", lambda spec: {"text/html": str(svg.figure_of_spec(spec))})
    alt.renderers.enable("report")
    shell.display_formatter.formatters["text/html"].for_type(pd.DataFrame, _table)


def _table(frame: pd.DataFrame) -> str:
    """Rows are labelled only by an index that has a meaning."""
    numbered = frame.index.name is None and pd.api.types.is_integer_dtype(frame.index)
    table = frame.to_html(
        index=not numbered,
        border=0,
        na_rep="–",
        max_rows=html.MAX_ROWS,
        show_dimensions=len(frame) > html.MAX_ROWS,
        float_format=partial(html.fill, "{:.6g}"),
    )
    return f'<div class="scroll" tabindex="0">{table}</div>'
