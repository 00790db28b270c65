import logging


def hush_libraries() -> None:
    """On some CPUs, importing bitsandbytes warns of a hub kernel that Vestige does not want."""
    for name in "bitsandbytes.backends.cpu.ops", "kernels":
        logging.getLogger(name).setLevel(logging.ERROR)
