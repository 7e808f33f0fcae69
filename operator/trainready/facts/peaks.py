"""Each GPU model's dense peak. Datasheets lead with the sparse figure, which is double and no use here."""

import re
from dataclasses import dataclass

PRECISIONS = ("BF16", "FP16", "FP8", "FP4", "TF32", "FP32")


@dataclass(frozen=True)
class Peaks:
    model: str
    tflops: dict[str, float]
    """By precision. One that the GPU lacks, or for which no figure could be confirmed, is absent."""


def _peaks(model: str, half: float, **others: float) -> Peaks:
    return Peaks(model, {"BF16": half, "FP16": half} | others)


_HOPPER = {"FP8": 1979, "TF32": 494.5, "FP32": 67}
# The first match wins, so a bare H100 or A100 is the SXM part.
_MODELS = (
    (r"GB200", _peaks("GB200", 2500, FP8=5000, FP4=10000, TF32=1250, FP32=80)),
    (r"B200", _peaks("B200", 2250, FP8=4500, FP4=9000, TF32=1125)),
    (r"H[12]00 ?NVL", _peaks("H100 or H200 NVL", 835, FP8=1671)),
    (r"H[18]00.*PCIE", _peaks("H100 PCIe", 756, FP8=1513, TF32=378, FP32=51)),
    (r"G?H200", _peaks("H200 SXM", 989, **_HOPPER)),
    (r"H100", _peaks("H100 SXM", 989, **_HOPPER)),
    (r"H800", _peaks("H800 SXM", 989, **_HOPPER)),
    (r"H20", _peaks("H20", 148, FP8=296)),
    (r"A[18]00.*PCIE", _peaks("A100 PCIe", 312, TF32=156, FP32=19.5)),
    (r"A[18]00", _peaks("A100 SXM", 312, TF32=156, FP32=19.5)),
    (r"L40S", _peaks("L40S", 362, FP8=733, TF32=183, FP32=91.6)),
    (r"V100(?!.*PCIE)", Peaks("V100 SXM2", {"FP16": 125, "FP32": 15.7})),
    (r"MI300X", _peaks("MI300X", 1307, FP8=2610, TF32=653.7, FP32=163.4)),
)
KNOWN = tuple(peaks.model for _, peaks in _MODELS)


def peaks_of(name: str) -> Peaks | None:
    """From a short name, nvidia-smi's name or a node label, such as NVIDIA-H100-80GB-HBM3."""
    words = re.sub(r"[^A-Z0-9]+", " ", name[:100].upper())
    return next((peaks for mark, peaks in _MODELS if re.search(rf"\b{mark}(?!\d)", words)), None)
