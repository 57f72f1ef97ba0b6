"""What a file or a product states about its pixels."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime

POLARISATIONS = ("hh", "vv", "hv", "vh")  # co-polarised first: the usual view of the sea
COLOURS = ("red", "green", "blue")

_RADAR_MISSIONS = re.compile(
    r"sentinel[-_ ]?1[a-d]?\b|radarsat|terrasar|tandem-x|iceye|capella space|skymed|palsar|saocom"
    r"|sigma_?0|gamma_?0|synthetic aperture",
    re.IGNORECASE,
)
_OPTICAL_MISSIONS = re.compile(
    r"sentinel[-_ ]?2[a-d]?\b|landsat|worldview|geoeye|pl[eé]iades|planetscope|skysat|panchromatic",
    re.IGNORECASE,
)
# "SAR" is also a part of place names, so it counts only in a tag that is about the sensor.
_SENSOR_KEYS = re.compile(r"sensor|instrument|mission|platform|satellite|product_?type|icat")
_OPTICAL_ROLES = re.compile(r"pan|nir|b\d+a?")
_UNIT_WORDS = {
    "db": {"db", "decibel", "decibels"},
    "amplitude": {"amplitude", "magnitude"},
    "power": {"power", "intensity"},
}
# Calibrated backscatter is a ratio of powers.
_BACKSCATTER_WORDS = {"sigma0", "gamma0", "beta0"}
_UNIT_KEYS = ("unit", "units", "scale", "radiometric_scale")
# Tags that give the time of acquisition, best first, in lower case with no separators.
_TIME_KEYS = (
    "acquisitiondatetime acquisitionstarttime acquisitiontime acquired sensingtime "
    "productstarttime starttime nitfidatim exifdatetimeoriginal acquisitiondate dateacquired "
    "datetime"
).split()
_TIME_IN_NAME = re.compile(r"(?<!\d)(?:19|20)\d{6}T\d{6}(?!\d)", re.IGNORECASE)


@dataclass(frozen=True)
class BandMetadata:
    """A band's quantity is its stored value times `scale`, plus `offset`."""

    scale: float = 1
    offset: float = 0
    units: str | None = None  # "amplitude", "power" or "db"


def words_in(text: str | None) -> list[str]:
    return re.findall(r"[a-z0-9]+", (text or "").lower())


def tagged_sensor(tags: Mapping[str, str], roles: Sequence[str]) -> str | None:
    """Either "sar" or "optical", if the band names or the tags say which."""
    if set(roles) & set(POLARISATIONS):
        return "sar"
    for key, value in tags.items():
        words = set(words_in(value))
        if _SENSOR_KEYS.search(key.lower()) and words & {"sar", "radar"}:
            return "sar"
        if re.search("polari[sz]ation", key.lower()) and words & set(POLARISATIONS):
            return "sar"
    text = " ".join(tags.values())
    is_radar = bool(_RADAR_MISSIONS.search(text)) and not set(COLOURS) <= set(roles)
    is_optical = bool(_OPTICAL_MISSIONS.search(text)) or any(map(_OPTICAL_ROLES.fullmatch, roles))
    if is_radar == is_optical:
        return None
    return "sar" if is_radar else "optical"


def stated_units(name: str | None, tags: Mapping[str, str], is_calibrated: bool) -> str | None:
    """A radar band's units by its name and tags. Plain integers are never calibrated."""
    labels = [value for key, value in tags.items() if key.lower() in _UNIT_KEYS]
    words = set(words_in(" ".join([name or "", *labels])))
    for units, names in _UNIT_WORDS.items():
        if words & names:
            return units
    return "power" if is_calibrated and words & _BACKSCATTER_WORDS else None


def stated_time(tags: Mapping[str, str], file_name: str) -> str | None:
    """When the scene was acquired, in ISO 8601."""
    plain = {"".join(words_in(key)): value for key, value in tags.items()}
    times = [iso_time(plain[key]) for key in _TIME_KEYS if key in plain]
    if stamp := _TIME_IN_NAME.search(file_name):  # as satellite products are named, in UTC
        times.append(iso_time(stamp[0].upper() + "Z"))
    # TIFF's own time is a last resort, and in a Sentinel-1 file it is that of processing.
    if "Sentinel-1 IPF" not in plain.get("tifftagsoftware", ""):
        times.append(iso_time(plain.get("tifftagdatetime", "")))
    return next(filter(None, times), None)


def iso_time(text: str) -> str | None:
    """A date or time as ISO 8601, TIFF or NITF write it, to the second. None if it is neither."""
    text = re.sub(r"^(\d{4})[:/](\d\d)[:/]", r"\1-\2-", text.strip())
    text = re.sub(r"^(\d{8})(\d{6})$", r"\1T\2Z", text)
    try:
        time = datetime.fromisoformat(text)
    except ValueError:
        return None
    if len(text) <= len("2000-01-01"):
        return time.date().isoformat()
    return time.isoformat(timespec="seconds").replace("+00:00", "Z")
