"""The only code that knows the store's layout. docs/store.md describes it."""

from evalrail.store.store import Store

__all__ = ["Store"]
