"""What limits the meaning of a result that is right. Each is a warning that names no one."""

from easyfirst.data.cohort import Cohort
from easyfirst.errors import listing


def _label_is_a_voter(cohort: Cohort) -> list[str]:
    if not cohort.data.label or cohort.votes is None:
        return []
    agrees = cohort.votes.eq(cohort.table.label, axis=0)
    never_differs = (agrees | cohort.votes.isna()).all()
    contested = cohort.table.agreement <= 0.5
    if not contested.any() or (never_differs & agrees[contested].all()).sum() != 1:
        return []
    return [
        "The label always equals one reader's vote, even against the others. Every dispute is then"
        " scored by one side of it. Leave `data.label` out to use the majority."
    ]


def _absent_externally(cohort: Cohort) -> list[str]:
    if not cohort.data.external:
        return []
    if cohort.external.label.nunique() < 2:
        return ["The external images are all of one class, so they have no AUC."]
    if absent := sorted(set(cohort.classes) - set(cohort.external.label)):
        return [
            f"No external image is {listing(absent)}, so the external AUC leaves that class out."
        ]
    return []


def doubts(cohort: Cohort) -> list[str]:
    return [*_label_is_a_voter(cohort), *_absent_externally(cohort)]
