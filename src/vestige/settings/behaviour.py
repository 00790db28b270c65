from vestige.settings.base import Count, PromptCount, Reference, Settings


class BehaviourSettings(Settings):
    examples: PromptCount = 400
    planted_examples: PromptCount = 1000
    max_tokens: Count = 300
    scorer: Reference | None = None
