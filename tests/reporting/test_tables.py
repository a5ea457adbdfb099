import shutil
import subprocess

import pytest

from clogcd.reporting.tables import Table

MARKUP_NAMES = ["<script>x&amp;", r"$\bad{$ _50%", "=1+1", "[x]"]


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
def test_table_save_escapes_latex_and_markdown(tmp_path):
    Table("Δ=1 & λ", ["a_b", "#"], [[name, "é 肺 ~^|"] for name in MARKUP_NAMES], ["100% ±"]).save(tmp_path, "t")
    process = subprocess.run(["pdflatex", "-interaction=nonstopmode", "t.tex"], cwd=tmp_path, capture_output=True)
    assert process.returncode == 0, process.stdout
    assert r"| \<script\>x\&amp; |" in (tmp_path / "t.md").read_text()
