"""Opens and upgrades what earlier releases stored. No other code knows of their formats.

Release 0.1.0 wrote format 1, and 0.2.0 format 2. docs/records.md says how they are read.
"""

from .format1 import unclaimed_checkpoint
from .old_folders import upgrade, upgraded_study
from .old_records import migrated

__all__ = ["migrated", "unclaimed_checkpoint", "upgrade", "upgraded_study"]
