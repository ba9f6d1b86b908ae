"""What others have published: errors on the six standard benchmarks, and operators' sizes."""

from collections.abc import Iterator
from dataclasses import dataclass

from ..core.protocol import Protocol
from ..core.record import ModelInfo


@dataclass(frozen=True)
class Origin:
    """The publication that figures are from."""

    key: str
    words: str
    bibtex: str


@dataclass(frozen=True)
class Benchmark:
    """The protocol that a benchmark's published errors follow."""

    # The grid or the number of points that is scored. Plasticity's times are its third axis.
    shape: tuple[int, ...]
    train_size: int
    test_size: int
    # The side of the grid that its file was solved on, where opbench can generate the like.
    solved_at: int = 0


def _readme(key: str, name: str, repository: str) -> Origin:
    escaped = repository.replace("_", r"\_")
    bibtex = f"""@misc{{{key},
  key = {{{name}}},
  title = {{{{{name}}}: results in the {{README}} of the authors' code}},
  howpublished = {{GitHub repository {escaped}}}
}}"""
    return Origin(key, f"the README of {repository} on GitHub", bibtex)


TRANSOLVER = Origin(
    "wu2024transolver",
    "the main table of the Transolver paper (Wu et al., ICML 2024), whose figures are not all "
    "their authors' own results",
    r"""@inproceedings{wu2024transolver,
  title = {Transolver: A Fast Transformer Solver for {PDEs} on General Geometries},
  author = {Wu, Haixu and Luo, Huakun and Wang, Haowen and Wang, Jianmin and Long, Mingsheng},
  booktitle = {International Conference on Machine Learning},
  year = {2024}
}""",
)
TRANSOLVER_PLUS = _readme("transolverplus-readme", "Transolver++", "thuml/Transolver_plus")
LAMO = _readme("lamo-readme", "LaMO", "M3RG-IITD/LaMO")

BENCHMARKS = {
    "darcy": Benchmark((85, 85), 1000, 200, solved_at=421),
    "navier-stokes": Benchmark((64, 64), 1000, 200, solved_at=256),
    "elasticity": Benchmark((972,), 1000, 200),
    "plasticity": Benchmark((101, 31, 20), 900, 80),
    "airfoil": Benchmark((221, 51), 1000, 200),
    "pipe": Benchmark((129, 129), 1000, 200),
}
# Relative L² errors in the order of BENCHMARKS, as text so that they keep their printed digits.
ERRORS = {
    "FNO/Geo-FNO": (TRANSOLVER, "0.0108 0.1556 0.0229 0.0074 0.0138 0.0067"),
    "MWT": (TRANSOLVER, "0.0082 0.1541 0.0359 0.0076 0.0075 0.0077"),
    "F-FNO": (TRANSOLVER, "0.0077 0.2322 0.0263 0.0047 0.0078 0.0070"),
    "U-NO": (TRANSOLVER, "0.0113 0.1713 0.0258 0.0034 0.0078 0.0100"),
    "Galerkin": (TRANSOLVER, "0.0084 0.1401 0.0240 0.0120 0.0118 0.0098"),
    "GNOT": (TRANSOLVER, "0.0105 0.1380 0.0086 0.0336 0.0076 0.0047"),
    "LSM": (TRANSOLVER, "0.0065 0.1535 0.0218 0.0025 0.0059 0.0050"),
    "Transolver": (TRANSOLVER, "0.0057 0.0900 0.0064 0.0012 0.0053 0.0033"),
    "Transolver++": (TRANSOLVER_PLUS, "0.0049 0.0719 0.0052 0.0011 0.0048 0.0027"),
    "Transolver, per LaMO": (LAMO, "0.0059 0.0957 0.0064 0.0013 0.0053 0.0046"),
    "LaMO": (LAMO, "0.0039 0.0460 0.0050 0.0007 0.0041 0.0038"),
}

# The sizes of the built-in operators whose defaults may be smaller, as their authors ran them.
AUTHORS_SIZES = {
    "gno": {"width": 64, "kernel_width": 1024, "head_width": 1024, "layers": 6, "nodes": 128},
    "lno": {"width": 32, "rank": 4, "kernel_width": 256, "layers": 4, "head_width": 128},
    "mgno": {
        "width": 64,
        "kernel_width": 1024,
        "least_kernel_width": 16,
        "head_width": 1024,
        "cycles": 4,
    },
    "transolver": {"width": 128, "layers": 8, "heads": 8, "slices": 64},
}


def is_reduced(model: ModelInfo) -> bool:
    """Whether a model keeps some of its quick sizes, or is smaller than its authors' own."""
    if model.sizes == "quick" and any(
        model.options.get(name) == size for name, size in model.size_options.items()
    ):
        return True
    sizes = AUTHORS_SIZES.get(model.source, {}).items()
    gaps = [(model.options.get(name) or size) - size for name, size in sizes]
    return any(gaps) and max(gaps) <= 0


def published_errors(suite: str) -> Iterator[tuple[str, Origin, str]]:
    """Each model's label, with its published error on a benchmark and that figure's origin."""
    for label, (origin, errors) in ERRORS.items():
        yield label, origin, dict(zip(BENCHMARKS, errors.split(), strict=True))[suite]


def published_resolution(protocol: Protocol) -> int | None:
    """The resolution of the published errors, or None if they are not of this problem."""
    benchmark, data = BENCHMARKS.get(protocol.suite), protocol.data
    # Errors with weighed channels are another measure.
    if not benchmark or protocol.validation or protocol.recipe.weigh_channels:
        return None
    rollout = protocol.rollout and (protocol.rollout.history, protocol.rollout.horizon)
    if rollout != ((10, 10) if protocol.suite == "navier-stokes" else None):
        return None
    # A user's own airfoil.npz has that suite's name too.
    if not (_has_published_equation(protocol) if data.reading is None else data.reading.published):
        return None
    return next((s for s in data.resolutions() if data.shape_at(s) == benchmark.shape), None)


def _has_published_equation(protocol: Protocol) -> bool:
    settings = protocol.data.generator
    if protocol.suite == "darcy":
        return list(settings.get("phases", ())) == [4, 12]
    viscosity = settings.get("equation", {}).get("viscosity")
    return protocol.suite == "navier-stokes" and viscosity == 1e-5
