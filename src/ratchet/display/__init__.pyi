from . import charts as charts
from . import svg as svg
