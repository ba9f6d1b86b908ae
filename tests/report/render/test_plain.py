"""Tables on the terminal."""

from opbench.report import write_tables
from tests.report.synthetic import crowded_study, save


def test_terminal_text_fits(tmp_path):
    text = write_tables(save(tmp_path, crowded_study(seeds=(1,)))).text
    assert max(map(len, text.splitlines())) <= 110
    assert all(f"s={2**power}" in text for power in range(5, 15))
