"""The arms that are not removal methods."""


def is_twin(arm: str) -> bool:
    return arm == "twin" or arm.startswith("twin-")
