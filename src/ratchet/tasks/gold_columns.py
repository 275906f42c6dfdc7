# MOVED
from ratchet.tasks.golds import ALIASES, Cell, cell_of, is_same, read_golds  # noqa: F401
