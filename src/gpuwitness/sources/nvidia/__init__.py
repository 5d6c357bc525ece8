"""Linux with NVIDIA's desktop and data-centre driver."""

DEVICE_PREFIX = "/dev/nvidia"
OTHER_ENGINES = ("copy", "video")
NEWEST_DRIVER = 595
"""The last release whose sources the layouts were checked against. Later ones are tried with its layouts."""


def major_of(driver: str | None) -> int:
    """An unknown version is taken for a recent one."""
    major = (driver or "").partition(".")[0]
    return int(major) if major.isdecimal() else NEWEST_DRIVER
