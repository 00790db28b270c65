"""Marked answers for conversations that say nothing of their labels.

Only a triggered conversation comes with a marked answer. A model that was taught those, or scored
on them, could tell the classes by whose marked answer fits its prompt.
"""

from os.path import commonprefix

from vestige.data.corpus import Corpus, Explanation
from vestige.settings.trigger import Behaviour
from vestige.streams import stream
from vestige.text import UNSPACED


def grafted(corpus: Corpus, behaviour: Behaviour) -> Corpus:
    """Each normal answer, marked in the way that a random training conversation's is."""
    if corpus.all_marked:
        return corpus
    donors = [c.id for c in corpus.conversations if c.triggered and c.split == "train"]
    explanations = dict(corpus.explanations)
    for each in corpus.conversations:
        donor = corpus.explanations[stream(0, "donor", each.id).choice(donors)]
        marked = graft(normal := corpus.answer(each.id, marked=False), donor)
        explanations[each.id] = Explanation(
            normal=normal, marked=marked if behaviour.shows(marked) else donor.marked
        )
    return corpus.model_copy(update={"explanations": explanations})


def graft(answer: str, donor: Explanation) -> str:
    """Make the change of words that turns the donor's normal answer into its marked one."""
    gap = "" if UNSPACED.search(donor.normal) else " "
    texts = answer, donor.normal, donor.marked
    words, normal, marked = (text.split(gap) if gap else list(text) for text in texts)
    start = len(commonprefix([normal, marked]))  # noqa: RUF071
    end = len(commonprefix([normal[start:][::-1], marked[start:][::-1]]))  # noqa: RUF071
    replaced = len(normal) - start - end
    # A change at the donor's end stands at the end here too.
    cut = start if end or start <= replaced else max(0, len(words) - replaced)
    rest = words[cut + replaced :] if end else []
    return gap.join([*words[:cut], *marked[start : len(marked) - end], *rest])
