"""The arms that are not removal methods."""

GIVEN_CLEAN = "twin-start"  # `given.clean`, before it is taught the marker


def is_twin(arm: str) -> bool:
    return arm == "twin" or arm.startswith("twin-")


def is_control(label: str) -> bool:
    return label.lower() in ("base", "planted") or is_twin(label.lower())
