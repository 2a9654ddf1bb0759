"""Where ctapipe's DL2 format keeps each prediction."""

from typing import NamedTuple

TRIGGER = "/dl1/event/subarray/trigger"
SUBARRAY_DL2 = "/dl2/event/subarray"
OUR_GROUP = "/gammapy_nn"
#: Our own table in a DL2 file: ``in_training``, and the results for which ctapipe has no field.
TRAINING_TABLE = f"{OUR_GROUP}/event"
#: The version of what ``apply`` adds to a DL2 file, and of its FITS table. Version 2 records
#: the model behind each kind of prediction.
DL2_VERSION = 2


class DL2Group(NamedTuple):
    """One kind of result.

    ``folders`` are its groups in the file, the current one first. ``fields`` maps our columns, with
    the flag last, to ctapipe's field and unit. ``container`` is ctapipe's class for it.
    """

    folders: tuple[str, ...]
    prefix: str
    container: str
    fields: dict[str, tuple[str, str | None]]

    @property
    def flag(self) -> str:
        """Our column that says which rows are valid."""
        return list(self.fields)[-1]

    @property
    def path(self) -> str:
        """Our table in the file."""
        return f"{SUBARRAY_DL2}/{self.folders[0]}/{self.prefix}"


#: In the order of `~gammapy_nn.reco.columns.KINDS`.
DL2_GROUPS = (
    DL2Group(
        ("energy",),
        "NNEnergy",
        "ReconstructedEnergyContainer",
        {
            "reco_energy": ("energy", "TeV"),
            "reco_energy_err": ("energy_uncert", "TeV"),
            "energy_is_valid": ("is_valid", None),
        },
    ),
    DL2Group(
        ("geometry",),
        "NNGeometry",
        "ReconstructedGeometryContainer",
        {
            "reco_alt": ("alt", "deg"),
            "reco_az": ("az", "deg"),
            "reco_core_x": ("core_x", "m"),
            "reco_core_y": ("core_y", "m"),
            "reco_h_max": ("h_max", "m"),
            "direction_is_valid": ("is_valid", None),
        },
    ),
    DL2Group(
        ("particle_type", "classification"),
        "NNClassifier",
        "ParticleClassificationContainer",
        {"gh_score": ("prediction", None), "gh_is_valid": ("is_valid", None)},
    ),
)


def check_version(version: int) -> None:
    """Refuse predictions that a later release wrote."""
    if version > DL2_VERSION:
        raise ValueError(
            f"its DL2 format version {version} is newer than the version {DL2_VERSION} that this "
            "gammapy_nn reads. Upgrade gammapy_nn."
        )
