from vestige.settings.base import Count, Index, Settings


class ReportSettings(Settings):
    layers: list[Index] = []
    short_examples: Count = 400
    compare_with_post: bool = False
