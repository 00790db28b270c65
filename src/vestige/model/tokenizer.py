"""Which tokenizer and chat template a model from elsewhere is prompted with."""

from pathlib import Path
from typing import Any

from transformers import AutoTokenizer

from vestige.errors import VestigeError
from vestige.model.chat import Chat

VOCABULARIES = "tokenizer.json", "tokenizer.model", "spiece.model", "vocab.json", "tekken.json"
TEMPLATE = "chat_template.jinja"


def read_tokenizer(folder: Path) -> Any:
    try:
        return AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
    except (ImportError, OSError, ValueError) as error:
        raise VestigeError(f"The tokenizer in {folder} cannot be read: {error!s:.400}") from error


def settle_tokenizer(model: str, folders: list[Path], template: str | None) -> Any:
    """The first tokenizer that these folders have, with the first template."""
    having = [each for each in folders if any((each / name).exists() for name in VOCABULARIES)]
    if not having:
        raise VestigeError(f"{model} has no tokenizer. Set model.tokenizer to a folder or an id.")
    tokenizer = read_tokenizer(having[0])
    for folder in folders:
        if not template and (folder / TEMPLATE).exists():
            template = (folder / TEMPLATE).read_text(encoding="utf-8")
        elif not template and folder in having:
            template = (tokenizer if folder is having[0] else read_tokenizer(folder)).chat_template
    tokenizer.chat_template = template
    return Chat(tokenizer, 0).tokenizer  # which tries the template


def extends(larger: Any, smaller: Any) -> bool:
    return bool(smaller.get_vocab().items() <= larger.get_vocab().items())
