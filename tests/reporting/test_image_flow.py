import numpy as np
from helpers import write_class_directories

from clogcd.data.dataset import load_dataset
from clogcd.data.splits import EXCLUDED
from clogcd.presets import resolve_config
from clogcd.reporting.image_flow import build_image_flow


def test_build_image_flow_accounts_for_every_file(tmp_path):
    root = write_class_directories(tmp_path / "scans", {"a": 5, "b": 5})
    (root / "a" / "Jane Doe.png").write_bytes(b"truncated")
    for name in ("Jane Doe.txt", "John Doe.txt"):
        (root / "b" / name).write_text("notes")
    dataset = load_dataset(resolve_config(dataset=root, skip_unreadable=True, infer_groups=False).data)
    splits = [np.repeat(["train", "val", "test", EXCLUDED], counts) for counts in ([5, 2, 2, 1], [5, 2, 3, 0])]
    flow = build_image_flow(dataset, splits)
    assert flow.found_count == 13 and flow.exclusions == {"files that are not images": 2, "unreadable files": 1}
    assert [node.text.partition(" images")[0] for node in (flow.included, *flow.splits)] == ["10", "5", "2", "2 to 3"]
    assert flow.left_out == {"its patient or a copy is in a held-out part": "0 to 1"} and "Doe" not in repr(flow)
