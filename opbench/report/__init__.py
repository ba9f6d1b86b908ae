"""Records to tables, figures and a page. Nothing here trains, or imports torch."""

from ..config.view import Quoted, View
from .build import Summary, write_report, write_tables

__all__ = ["Quoted", "Summary", "View", "write_report", "write_tables"]
