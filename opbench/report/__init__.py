"""Records to tables, figures and a page. Nothing here trains, or imports torch."""

from .build import Summary, write_report, write_tables

__all__ = ["Summary", "write_report", "write_tables"]
