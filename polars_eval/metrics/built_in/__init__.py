"""The built-in metrics. Every file here is imported, which enters its metrics in the catalog."""

from importlib import import_module
from pkgutil import iter_modules

for _module in iter_modules(__path__):
    import_module(f"{__name__}.{_module.name}")
