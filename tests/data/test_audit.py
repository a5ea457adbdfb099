import json
import shutil

import numpy as np
from helpers import make_image, run_python, save_image, write_class_directories

from clogcd.cli import main
from clogcd.data.index.tables import index_table


def test_audit_reports_known_defects_without_importing_tensorflow(tmp_path):
    rng = np.random.default_rng(0)
    rows = []
    for number in range(40):
        save_image(tmp_path / f"{number}.png", make_image(rng, 0, side=16 + 8 * (number % 2)))
        rows.append(f"{number}.png,{'ab'[number % 2]},P{number},{'train' if number < 30 else 'test'}")
    shutil.copy(tmp_path / "0.png", tmp_path / "copy.png")
    save_image(tmp_path / "mirror.png", make_image(np.random.default_rng(0))[:, ::-1])
    (tmp_path / "bad.png").touch()
    rows += ["copy.png,b,P-01,train", "mirror.png,a,P2,test", "bad.png,a,P3,train"]
    (tmp_path / "labels.csv").write_text("\n".join(["path,label,patient,split", *rows]))
    code = "import sys, clogcd.cli as c; assert not c.main(sys.argv[1:]) and 'tensorflow' not in sys.modules"
    findings = json.loads(run_python(code, "audit", "--dataset", tmp_path, "--json"))
    assert findings["classes"] == {"a": {"images": 21, "patients": 20}, "b": {"images": 21, "patients": 21}}
    assert findings["duplicates"] == {
        "groups": [["0.png", "copy.png", "mirror.png"]],
        "exact": [["0.png", "copy.png"]],
        "near": [],
        "mirrored": [["0.png", "mirror.png"]],
    }
    assert findings["conflicting_labels"]["exact"] == [["0.png", "copy.png"]]
    assert findings["leaks"] == {"patients": ["P2"], "duplicates": [["0.png", "copy.png", "mirror.png"]]}
    assert findings["patients"]["nearly_matching_ids"] == [["P-01", "P1"]]
    assert list(findings["unreadable"]) == ["bad.png"] and findings["sizes"] == {"16x16": 22, "24x24": 20}
    assert findings["shortcuts"]["image_size"] > 0.9 and findings["shortcuts"]["bit_depth"] < 0.6


def test_write_template_round_trips_and_never_overwrites(tmp_path, capsys):
    write_class_directories(tmp_path / "export", {"=a": 2, "b": 2})
    save_image(tmp_path / "export" / "unlabeled.png", make_image(np.random.default_rng(5)))
    command = ["audit", "--dataset", str(tmp_path / "export"), "--template", str(tmp_path / "t" / "labels.csv")]
    assert main(command) == 0
    rows = index_table(tmp_path / "t" / "labels.csv", labeled=False).rows
    assert list(rows.label) == ["=a", "=a", "b", "b", ""] and all((tmp_path / "t" / p).exists() for p in rows.path)
    assert main(command) == 2 and "already exists" in capsys.readouterr().err


def test_contact_sheet_shows_each_group_and_overwrites_nothing(tmp_path, capsys):
    root = write_class_directories(tmp_path / "export", {"a": 4, "b": 4})
    shutil.copy(root / "a" / "p0x0x0_0.png", root / "b" / "<b>copy.png")
    command = ["audit", "--dataset", str(root), "--contact-sheet", str(tmp_path / "copies.html")]
    assert main(command) == 0
    page = (tmp_path / "copies.html").read_text()
    assert page.count("<img") == 2 and "b/&lt;b&gt;copy.png" in page and "conflicting labels: a, b" in page
    assert main(command) == 2 and "already exists" in capsys.readouterr().err
