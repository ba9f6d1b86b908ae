"""asv benchmarks. Modules import torch late, since asv starts a process for every figure."""

STOCK = "stock-fno"
OPERATORS = [
    "mcno",
    "mcno-plus",
    "fno",
    STOCK,
    "fno-modern",
    "ffno",
    "tfno",
    "uno",
    "cno",
    "wno",
    "mwt",
    "gno",
    "lno",
    "mgno",
    "deeponet",
    "unet",
    "galerkin",
    "transolver",
    "gino",
]
