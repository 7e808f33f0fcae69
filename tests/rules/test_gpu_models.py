"""Which GPU models have switched NVLink, going by their names."""

import pytest

from trainready.facts.gpus import nvlink_fabric


@pytest.mark.parametrize(
    ("model", "links"),
    [
        ("NVIDIA H100 80GB HBM3", 18),
        ("NVIDIA-A100-SXM4-80GB", 12),
        ("GB200 NVL72", 18),
        ("NVIDIA H100 NVL", None),
        ("NVIDIA A100 80GB PCIe", None),
        ("NVIDIA GH200 480GB", None),
        ("NVIDIA RTX A1000", None),
    ],
)
def test_links(model, links):
    fabric = nvlink_fabric(model)
    assert (fabric and fabric.links) == links
