"""Lets an asv environment import torch and the rest from $HOST_SITE, and install none."""

import os
import sysconfig
from pathlib import Path

Path(sysconfig.get_path("purelib"), "host.pth").write_text(os.environ["HOST_SITE"] + "\n")
