"""The report's sections of results. Each is empty where it does not apply."""

from collections import Counter
from statistics import mode

import pandas as pd

from easyfirst.analysis import classes, fairness, truth
from easyfirst.analysis import performance as own
from easyfirst.analysis.comparisons import HELPS, read
from easyfirst.analysis.estimates import Estimate, in_percent, in_points, percent
from easyfirst.analysis.finished import Finished
from easyfirst.errors import capital, in_a_sentence
from easyfirst.evaluation.metric import METRICS
from easyfirst.report import description, findings, wording
from easyfirst.report.answers import answers
from easyfirst.report.markup import SHORT, Exhibits, joined, paragraphs

MOST_DRAWN, MOST_SITES, MOST_READERS = 4, 20, 10


def _indexed(rows: list[list[object]], columns: list[str]) -> pd.DataFrame:
    """The first column says which images, and is left out where all are test images."""
    table = pd.DataFrame(rows, columns=["images", *columns])
    if set(table.images) == {"test"}:
        return table.drop(columns="images").set_index(columns[0])
    table = table.sort_values("images", ascending=False, kind="stable")
    table["images"] = table.images.str.capitalize() + " images"
    return table.set_index(["images", columns[0]])


def _minus(study: Finished, arm: str, against: str) -> str:
    return capital(f"{study.title(arm)} minus {study.title(against)}")


def _forest(study: Finished, exhibits: Exhibits) -> str:
    from easyfirst.show.forest import Line, forest  # seaborn is slow to import

    groups: dict[str, list[Line]] = {}
    has_external = any(each.plans[0].split != "test" for each in study.questions)
    for asked in study.questions:
        split = asked.plans[0].split
        for arm, against, found, _ in asked.rows:
            line = Line(split * has_external, found, split == "test")
            groups.setdefault(_minus(study, arm, against), []).append(line)
    lines = [line for own in groups.values() for line in own if not line.found.note]
    if len(lines) < 2:
        return ""
    figure = forest(groups, study.settings.margin, study.facts.data.simulated, with_numbers=False)
    caption = "The planned differences, with their intervals."
    return exhibits.figure(figure, f"{caption} To the right of zero, the first did better.")


def planned(study: Finished, exhibits: Exhibits) -> str:
    if not study.questions:
        return ""
    margin, rows = study.settings.margin, list[list[object]]()
    for asked in study.questions:
        for arm, against, found, _ in asked.rows:
            word = "inconclusive" if asked.blind else read(found, margin)
            split = asked.plans[0].split
            rows.append([split, _minus(study, arm, against), in_points(found), word])
    rule = wording.rule(margin, any(each.plans[1:] for each in study.questions))
    table = _indexed(
        rows, ["comparison", f"difference in {study.metric.words}", "by this interval"]
    )
    caption = "Each planned difference, with its 95% interval unless another is named."
    return paragraphs(rule) + exhibits.table(table, caption) + _forest(study, exhibits)


def _with_its_task(study: Finished, arm: str) -> str:
    own = study.scores(arm, "test").classes
    return capital(study.title(arm)) + f" ({len(own)} classes)" * (
        own != description.classes(study)
    )


def _overall(study: Finished, exhibits: Exhibits) -> str:
    found = pd.concat(map(study.performance, study.main_arms))
    metrics = list(found.dropna(subset="value").metric.unique()) or [study.metric.name]
    rows: list[list[object]] = []
    for (arm, split), figures in found.groupby(["arm", "split"], sort=False):
        limits = figures.set_index("metric").loc[metrics, ["value", "low", "high"]].to_numpy()
        rows.append(
            [split, _with_its_task(study, str(arm)), *(in_percent(*each) for each in limits)]
        )
    notes = []
    if "sensitivity" in metrics:
        notes += [
            "Sensitivity is the share of a class that a model finds, and specificity is the share"
            " of the rest that it clears.",
            study.facts.older_rules.get(own.FILE, ""),
        ]
    if any(len(study.scores(arm, "test").classes) > 2 for arm in study.main_arms):
        notes.append(
            "The AUC is a mean over the cuts between grades, and those two are means over the"
            " grades."
            if study.metric.ordered
            else "With more than two classes, the AUC and those two are means over them."
        )
    intervals = "with 95% intervals" if found.low.notna().any() else "from too little for intervals"
    table = _indexed(rows, ["method", *metrics]).rename(
        columns={name: each.words for name, each in METRICS.items()}
    )
    return exhibits.table(
        table, f"Each method's own figures, out of 100, {intervals}.", joined(notes)
    )


def _alike(study: Finished) -> list[str]:
    """The first few arms of the main task. Controls come last."""
    first = description.classes(study)
    asked = [arm for each in study.questions for arm in reversed(each.plans[0][:2])]
    in_order = sorted(study.main_arms, key=lambda arm: arm not in asked)
    arms = (arm for arm in in_order if study.own_scores(arm, "test").by_seed)
    return [arm for arm in arms if study.scores(arm, "test").classes == first][:MOST_DRAWN]


def _by_class(study: Finished, exhibits: Exhibits) -> str:
    scores = {arm: study.own_scores(arm, "test") for arm in _alike(study)}
    found = {
        study.title(arm): classes.rates_of(each).groupby("class", sort=False).sensitivity.mean()
        for arm, each in scores.items()
        if each.named and len(each.classes) > 2
    }
    if not found:
        return ""
    table = (100 * pd.DataFrame(found)).map(Estimate.of, digits=1)
    return exhibits.table(table, "The sensitivity for each class of the test images, out of 100.")


def _by_site(study: Finished, exhibits: Exhibits) -> str:
    rows: list[list[object]] = []
    for split in ("test", "external") if (arms := _alike(study)) else []:
        sizes = description.images(study, split).site.value_counts().sort_index()
        for site, size in sizes.items() if 1 < len(sizes) <= MOST_SITES else []:
            at_site = (study.own_scores(arm, split).at(str(site)) for arm in arms)
            cells = (in_percent(*own.estimate(each).limits) for each in at_site)
            rows.append([split, site, size, *cells])
    if not rows:
        return ""
    table = _indexed(rows, ["site", "size", *(f"{study.title(arm)} " for arm in arms)])
    note = "It is undefined where a site has only one class in some fold."
    caption = (
        f"The {study.metric.words} at each site, with its 95% interval where there are enough"
        " groups."
    )
    return exhibits.table(table, caption, note * ("undefined" in table.to_string()))


def _beside_readers(study: Finished, exhibits: Exhibits) -> str:
    """The opening has a lone arm's figures."""
    if not len(found := study.file(fairness.FILE)) or found.arm.nunique() < 2:
        return ""
    rows: list[list[object]] = [
        [split, capital(study.title(arm)), model, readers, findings.kappa_gap(*gap)]
        for arm, split, model, readers, *gap in found.itertuples(index=False)
    ]
    table = _indexed(rows, ["method", "its kappa", "the readers' kappa", "difference"])
    caption = "Agreement with a reader, for the models and the other readers, with 95% intervals."
    return exhibits.table(table, caption)


def _against_the_truth(study: Finished, exhibits: Exhibits) -> str:
    if not len(found := study.file(truth.FILE)):
        return ""
    is_tested = (found.split == "test").any()
    found = found[found.split == ("test" if is_tested else "train")]
    metric, data = truth.for_answers(study.metric), study.facts.data
    label = "The label" if data.has_given_labels or not data.has_votes else "The readers' majority"
    label = label.replace("majority", "median") if metric.ordered else label
    busiest = found[found.images.rank(method="first", ascending=False) <= MOST_READERS + 1]
    rows = [
        [label if who == truth.LABEL else who, images, in_percent(*limits)]
        for who, _, _, images, *limits in busiest.itertuples(index=False)
    ]
    for arm in _alike(study):
        scores = study.own_scores(arm, "test")
        figures = in_percent(*own.estimate(scores, metric.name).limits)
        rows.append([capital(study.title(arm)), len(scores.images), figures])
    table = pd.DataFrame(rows, columns=["who", "images", metric.words]).set_index("who")
    note = "Each is scored on the test images for which it gave a class."
    if not is_tested:
        note = "No reader labelled a test image, so only the models are scored on those."
    note += " These are the busiest readers, and `truth.csv` has them all." * (
        len(busiest) < len(found)
    )
    caption = "The labels, the readers and the models against the truth, with 95% intervals."
    return exhibits.table(table, caption, note)


def _curves(study: Finished, exhibits: Exhibits) -> str:
    from easyfirst.show.curves import roc  # seaborn is slow to import

    scores = {capital(study.title(arm)): study.own_scores(arm, "test") for arm in _alike(study)}
    scores = {name: each for name, each in scores.items() if each.images.target.nunique() > 1}
    if not scores:
        return ""
    which = "each of the main methods" if len(study.main_arms) > len(scores) else "each method"
    which = which if len(scores) > 1 else study.title(_alike(study)[0])
    caption = f"The ROC curve of {which} on the test images, as a mean over its models."
    return exhibits.figure(roc(scores), caption)


def performance(study: Finished, exhibits: Exhibits) -> str:
    parts = (
        (_overall, _by_class, _by_site, _against_the_truth, _beside_readers, _curves)
        if study.main_arms
        else ()
    )
    return "".join(part(study, exhibits) for part in parts)


def unplanned(study: Finished, exhibits: Exhibits) -> str:
    if not (plans := study.with_role("other")):
        return ""
    found, level = study.judge(plans)[0], mode(plan.confidence for plan in plans)
    rows: list[list[object]] = [
        [plan.split, _minus(study, arm, against), in_points(gap, level), word]
        for plan, (arm, against, gap, word) in zip(plans, found, strict=True)
    ]
    caption = f"Each other difference, with its {percent(level)} interval unless another is named."
    table = _indexed(rows, ["comparison", f"difference in {study.metric.words}", "verdict"])
    if len(rows) <= SHORT:
        return exhibits.table(table, caption)
    words = [f"'{word}' for {count}" for word, count in Counter(row[-1] for row in rows).items()]
    said = f"There were {len(rows)}, with {percent(level)} intervals."
    said += f" The verdict is {in_a_sentence(words)}."
    if gains := [str(row[1]).lower() for row in rows if row[-1] == HELPS]:
        said += f" The gains are {in_a_sentence(list(dict.fromkeys(gains)))}."
    said += " `verdict.csv` lists them all, and the notebooks describe their methods."
    return paragraphs(said)


def cures(study: Finished) -> str:
    found = [each.parts for each in answers(study)]
    return paragraphs(
        *(
            f"{each['question']} {each['cure']}" if found[1:] else each["cure"]
            for each in found
            if each["cure"]
        )
    )
