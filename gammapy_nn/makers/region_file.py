"""Sky regions as JSON. The formats of the regions package cannot hold compound ones."""

import inspect
import operator
from typing import Any

import regions
from astropy import units as u
from astropy.coordinates import SkyCoord
from regions import CompoundSkyRegion, SkyRegion

OPERATORS = {"and_": operator.and_, "or_": operator.or_, "xor": operator.xor}
LOOKS = ("meta", "visual")
SHAPES = {name: getattr(regions, name) for name in dir(regions) if name.endswith("SkyRegion")}


def region_to_dict(region: SkyRegion) -> dict[str, Any]:
    """Angles are in degrees."""
    if isinstance(region, CompoundSkyRegion):
        parts = [region_to_dict(part) for part in (region.region1, region.region2)]
        return {"operator": region.operator.__name__, "parts": parts}
    values: dict[str, Any] = {}
    for name in (n for n in inspect.signature(type(region)).parameters if n not in LOOKS):
        value = getattr(region, name)
        if isinstance(value, SkyCoord):
            value = value if value.frame.name == "galactic" else value.icrs
            lon, lat = value.spherical.lon.deg.tolist(), value.spherical.lat.deg.tolist()
            values[name] = [lon, lat, value.frame.name]
        else:
            values[name] = float(value.to_value("deg"))
    include = bool(region.meta.get("include", True))
    return {"shape": type(region).__name__, "include": include, "values": values}


def region_from_dict(data: dict[str, Any]) -> SkyRegion:
    """The inverse of `region_to_dict`."""
    if "operator" in data:
        return OPERATORS[data["operator"]](*map(region_from_dict, data["parts"]))
    values = {
        name: SkyCoord(*v[:2], unit="deg", frame=v[2]) if isinstance(v, list) else v * u.deg
        for name, v in data["values"].items()
    }
    return SHAPES[data["shape"]](**values, meta={"include": data["include"]})
