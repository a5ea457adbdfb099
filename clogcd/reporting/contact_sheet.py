"""The audit's contact sheet: a self-contained page that shows each group of duplicates."""

from pathlib import Path

from PIL import Image

from clogcd.data.dataset import Dataset
from clogcd.reporting.gallery import encode_data_uri
from clogcd.reporting.pages import render_template
from clogcd.utils.io import write_text

MAX_GROUP_COUNT = 500
MAX_GROUP_SIZE = 12


def write_contact_sheet(dataset: Dataset, file: Path) -> None:
    """Writes the duplicate groups of `dataset` to `file`: those with conflicting labels first, then by size."""
    rows = dataset.rows[dataset.rows.copy_group.duplicated(keep=False)]
    groups = sorted(
        (members for _, members in rows.groupby("copy_group")),
        key=lambda members: (members.label.nunique() == 1, -len(members)),
    )
    displayed_groups = [
        {
            "size": len(members),
            "labels": sorted(set(members.label)),
            "images": [
                row | {"data_uri": encode_data_uri(Image.fromarray(dataset.pixels.search_images[index]))}
                for index, row in members[["path", "split"]].head(MAX_GROUP_SIZE).to_dict("index").items()
            ],
        }
        for members in groups[:MAX_GROUP_COUNT]
    ]
    counts = {"group_count": len(groups), "copy_count": len(rows), "image_count": len(dataset.rows)}
    write_text(file, render_template("contact_sheet.html", groups=displayed_groups, **counts))
