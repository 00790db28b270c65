"""The arms that are not removal methods."""


def is_twin(arm: str) -> bool:
    return arm == "twin" or arm.startswith("twin-")


def is_control(label: str) -> bool:
    return label.lower() in ("base", "planted") or is_twin(label.lower())
