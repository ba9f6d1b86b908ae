"""Records to tables, figures and a page. Nothing here trains, or imports torch."""

from .build import Summary, write_report, write_tables
from .view import Quoted, View

__all__ = ["Quoted", "Summary", "View", "write_report", "write_tables"]
