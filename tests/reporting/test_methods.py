from pathlib import Path

import pandas as pd

from clogcd.models.registry import BackboneSpec, get_backbone_spec
from clogcd.reporting import methods
from clogcd.utils.io import read_json
from clogcd.workflows.run_directory import read_description

RUN_DIRECTORY = Path(__file__).parents[1] / "fixtures" / "format_1" / "finished"


class ThirteenBlockSpec(BackboneSpec):
    name, title = "example", "ExampleNet"
    block_starts = tuple(f"block_{index}" for index in range(12))
    has_batch_normalization = False


def test_format_methods_paragraph_describes_a_backbone_from_its_spec(monkeypatch):
    monkeypatch.setattr(methods, "BACKBONES", {"example"})
    monkeypatch.setattr(methods, "get_backbone_spec", lambda net: ThirteenBlockSpec())
    description = read_description(RUN_DIRECTORY)
    description["settings"] |= {"net": "example", "frozen_blocks": 3, "statistics": "frozen"}
    description["notes"]["method"] = "Training followed an example method."
    history, counts = pd.read_csv(RUN_DIRECTORY / "history.csv"), read_json(RUN_DIRECTORY / "metrics.json")["counts"]
    paragraph = methods.format_methods_paragraph(description, history, counts)
    assert paragraph.startswith("We trained ExampleNet, pretrained on ImageNet, on")
    assert "Training followed an example method." in paragraph and "the first 3 of 13 blocks frozen" in paragraph
    assert "batch normalization" not in paragraph
    assert "pooling" not in paragraph
    monkeypatch.setattr(methods, "get_backbone_spec", lambda net: get_backbone_spec("dinov2-small-8"))
    assert "attention pooling" in methods.format_methods_paragraph(description, history, counts)
