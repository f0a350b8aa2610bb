"""The Python API. The main job's names are at the package's root, and the side jobs' are here.

It imports the flows, and so Prefect, only when it runs one.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
