class VestigeError(Exception):
    """A fault that the user can mend. It is shown as one message, without a traceback."""


def check_format(path: object, found: int, known: int) -> None:
    if found > known:
        raise VestigeError(f"{path} was written by a newer Vestige. Upgrade to open it.")
