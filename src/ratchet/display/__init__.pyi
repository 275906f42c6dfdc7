from . import answer_charts as answer_charts
from . import charts as charts
from . import svg as svg
