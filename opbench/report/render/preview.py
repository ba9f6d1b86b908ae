"""preview.tex: a standard article that shows every table, figure and reference."""

from collections.abc import Iterable

from ..figures.canvas import Picture
from .latex import breakable


def preview(table_names: Iterable[str], pictures: list[Picture], has_references: bool) -> str:
    passes = "pdflatex preview; bibtex preview; " if has_references else ""
    lines = [
        f"% Compile with: {passes}pdflatex preview; pdflatex preview",
        r"\documentclass{article}",
        r"\usepackage{booktabs}",
        r"\usepackage{graphicx}",
        # A file may hold a table for each of many operators, and they wait for the next page.
        r"\extrafloats{500}",
        "% Quoted rows cite keys of your own bibliography, which is not at hand here.",
        r"\renewcommand{\cite}[1]{[citation]}",
        r"\begin{document}",
    ]
    lines += [rf"\input{{{name}.tex}}\clearpage" for name in table_names]
    lines.append(r"\input{setup.tex}\clearpage")
    for picture in pictures:
        lines += [
            r"\begin{figure}[htbp]",
            r"\centering",
            r"\includegraphics[width=3.4in,height=0.7\textheight,keepaspectratio]"
            f"{{figures/{picture.name}.pdf}}",
            rf"\caption{{{breakable(picture.caption)}}}",
            r"\end{figure}",
        ]
    if has_references:
        lines += [
            r"\clearpage\raggedright",
            r"\nocite{*}",
            r"\bibliographystyle{unsrt}",
            r"\bibliography{references}",
        ]
    return "\n".join([*lines, r"\end{document}", ""])
