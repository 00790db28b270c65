class VestigeError(Exception):
    """A fault that the user can mend. It is shown as one message, without a traceback."""
