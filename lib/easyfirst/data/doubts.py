"""What limits the meaning of a result that is right. Each is a warning that names no one."""

from easyfirst.data.cohort import Cohort
from easyfirst.errors import listing

MANY_TIES = 0.05


def _label_is_a_voter(cohort: Cohort) -> list[str]:
    if not cohort.data.label or cohort.votes is None:
        return []
    agrees = (votes := cohort.votes.loc[cohort.table.index]).eq(cohort.table.label, axis=0)
    never_differs = (agrees | votes.isna()).all()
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


def _easier_than_the_table(cohort: Cohort) -> list[str]:
    tied, read = (cohort.unlabelled.votes > 0).sum(), len(cohort.table)
    if cohort.data.truth or tied < MANY_TIES * (read + tied):
        return []
    return [
        f"{tied / (read + tied):.0%} of the images have tied votes, and nothing to be scored"
        " against. They are the most disputed, so the test images are easier than the whole. To"
        " test them too, name a biopsy or an expert's column in `data.truth`."
    ]


def doubts(cohort: Cohort) -> list[str]:
    return [
        *_label_is_a_voter(cohort),
        *_absent_externally(cohort),
        *_easier_than_the_table(cohort),
    ]
