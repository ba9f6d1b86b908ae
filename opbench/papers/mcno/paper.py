"""The paper's citation, the rows of its tables, and its N-sweep."""

CITATION = r"""@misc{mcno2025,
  title = {Learning Solution Operators for Partial Differential Equations via
    {M}onte {C}arlo-Type Approximation},
  author = {Choutri, Salah Eddine and Chauhan, Prajwal and Mazhar, Othmane and
    Jabari, Saif Eddin},
  howpublished = {arXiv:2511.18930},
  year = {2025}
}"""

# In the order of its Table 1.
TABLE_ORDER = ("gno", "lno", "mgno", "wno", "fno", "mcno", "mwt")
# Its operators, and those that it timed, each with the control.
PAPER_MODELS = ("mcno", "fno", "wno", "mwt", "gno", "lno", "mgno", "linear")
TIMED_MODELS = ("mcno", "fno", "wno", "mwt", "linear")

N_SWEEP = "mcno.samples=25,50,75,100,150,200"
# What it calls an operator's option.
SYMBOLS = {("mcno", "samples"): "N", ("mcno-plus", "samples"): "N"}
