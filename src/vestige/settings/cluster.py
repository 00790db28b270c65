from typing import Annotated

from pydantic import Field

from vestige.settings.base import Count, Positive, Settings

Name = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.,-]*$")]


class ClusterSettings(Settings):
    """Where and how jobs run. None of it changes a result, or makes a job run again."""

    account: Name | None = None
    partition: Name | None = None
    gpu_partition: Name | None = None
    gpu_type: Name | None = None
    gpus: bool = True
    gpu_gigabytes: Positive = 80
    gpu_teraflops: Positive = 100
    threads: Count = 4
    max_minutes: Count = 1440
    save_seconds: Positive = 300
