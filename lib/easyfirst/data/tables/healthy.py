"""Tells from a class's name whether it is the healthy one, which is never positive by default."""

import re

# From the least healthy to the most: beside `normal`, it is `benign` that is looked for.
WORDS = [
    "non",  # alone it says little: non-Hodgkin lymphoma is not healthy
    "benign benigne bénin benigno gutartig typical hyperplastic nevus naevus nevi low reactive",
    "normal normale normals healthy gesund sain sano unauffällig unremarkable control controls"
    " negative negativ neg absent false no none nil clear intact background other others"
    " wild wildtype wt cn hc nc",
]
NEGATED = r"(no|not|without|un)\b|no[nt]? ?(tum|find|frac|canc|neopl)|un(infect|affect|injur)"
NEGATED += "|un(ruptur|involv|check|mutat)"
HEALTHY_NEGATED = r"(not?|non|un) ?(normal|healthy|benign)"


def health(name: str) -> int:
    """Higher for a healthier name, and 0 for one that says nothing of it."""
    words = re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold())
    text = " ".join(words)
    words += ["non"] if re.match("non[a-z]{4}", text) else []
    if re.match(HEALTHY_NEGATED, text):
        return -1
    if re.match(NEGATED, text) or words[-1:] == ["free"] or "-" in (name[:1], name[-1:]):
        return len(WORDS)
    ranks = (rank for rank, own in enumerate(WORDS, 1) if set(words) & set(own.split()))
    return max(ranks, default=0)
