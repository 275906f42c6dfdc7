"""Pages, tables, charts and the browser of searches. It knows no study.

Altair is slow to import, so the modules in `__init__.pyi` load when they are first used.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
