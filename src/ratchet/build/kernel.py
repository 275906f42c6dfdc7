"""An IPython extension for the kernels that build reports: charts and tables become plain HTML."""

import os
import sys
from typing import Any

import altair as alt
import pandas as pd
import tqdm.auto

from ratchet.display import tables
from ratchet.runtime import progress


def load_ipython_extension(shell: Any) -> None:
    vars(tqdm.auto)["tqdm"] = tqdm.tqdm  # a download's bar then reaches the terminal
    progress.shows_in_cells = False
    sys.path.insert(0, os.environ["RATCHET_NOTEBOOKS"])  # for the modules beside the notebook
    alt.data_transformers.disable_max_rows()
    alt.renderers.enable("ratchet")
    shell.display_formatter.formatters["text/html"].for_type(pd.DataFrame, tables.of_frame)
