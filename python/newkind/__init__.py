"""Category discovery: give unlabelled images a known class name, or group them into new categories."""

from importlib import import_module
from typing import TYPE_CHECKING

from newkind._native import VERSION

if TYPE_CHECKING:
    from newkind._embed import embed
    from newkind._estimator import Discovery, load
    from newkind._run import Run, run
else:
    # scikit-learn takes a second to import, and the command needs none of it.
    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'newkind' has no attribute {name!r}")
        return getattr(import_module(f"newkind._{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]


_HOMES = {"Discovery": "estimator", "load": "estimator", "embed": "embed", "Run": "run", "run": "run"}
__all__ = ["Discovery", "Run", "embed", "load", "run"]
__version__ = VERSION
