"""The report's first page, which stands alone."""

import re
from html import escape

from easyfirst.analysis import fairness
from easyfirst.analysis.finished import Finished
from easyfirst.errors import in_a_sentence
from easyfirst.evaluation.metric import AUC
from easyfirst.report import conditions, description, findings, notebooks
from easyfirst.report.answers import answers
from easyfirst.report.markup import joined, paragraphs
from easyfirst.show.html import as_html

MOST_IN_A_TITLE = 2  # methods
# Each is explained if the report uses it.
TERMS = {
    "AUC": AUC.meaning,
    "seeds?": "A seed fixes the luck of one run of training.",
    "steps": "A step is one update of a model, from one batch of images.",
    "epochs?": "An epoch is one pass over the training images.",
    "controls?": "A control keeps part of a method and loses the rest.",
    "the ceiling": "An interval is cut off at the ceiling, where a method would reach 100.",
    "slots": "A slot is a column of votes, which different readers filled from image to image.",
    "kappa": "Kappa measures agreement: 0 is chance, and 1 is perfect.",
}


def title(study: Finished) -> str:
    if not study.arms:
        return "Nothing was trained"
    task = description.task(description.classes(study), study.metric.ordered)
    pairs = dict.fromkeys(each.plans[0][:2] for each in study.questions)
    first = description.classes(study)
    arms = [arm for arm, _ in pairs if study.scores(arm, "test").classes == first]
    names = list(dict.fromkeys(map(study.title, arms)))
    if not names and conditions.trade(study):
        return f"More images, or more readers an image, to {task}?"
    if not names:
        return f"How well does a model {task}?"
    if len(names) > MOST_IN_A_TITLE or any(arm not in study.arms for arm in arms):
        return f"Which method is best to {task}?"
    if study.facts.made_elsewhere:
        rivals = list(dict.fromkeys(study.title(against) for _, against in pairs))
        return f"Does {' or '.join(names)} {task} better than {in_a_sentence(rivals, 'or')}?"
    return f"Does {' or '.join(names)} help a model to {task}?"


def _answer(lead: str, rest: str) -> str:
    return f'<p class="answer"><strong>{escape(lead)}</strong> {as_html(rest)}</p>\n'


def _answers(study: Finished) -> str:
    found = [each.parts for each in answers(study)]
    html = "".join(
        _answer(f"{each['question']} {each['word']}", joined([each["figures"], each["reason"]]))
        for each in found
    )
    if trade := conditions.trade(study):
        html += _answer(*trade)
    if not html and (arms := study.main_arms):
        html = _answer(
            "", findings.figures_in_words(study.title(arms[0]), study.performance(arms[0])[:1])
        )
    return html


def _beside_readers(study: Finished) -> str:
    if not len(table := study.file(fairness.FILE)):
        return ""
    facts = study.facts
    if table.arm.nunique() == 1 or table.difference.isna().all():
        said = findings.kappas_in_words(table, study.title, facts.data.slots)
    else:
        said = findings.kappas_in_short(table, study.title, facts.data.slots)
    said.append(facts.older_rules.get(fairness.FILE, ""))
    return "<h2>Against the readers</h2>" + paragraphs(joined(said))


def _caveats(study: Finished) -> str:
    note = study.settings.note and f"The authors note: “{study.settings.note.strip()}”"
    html = paragraphs(*study.facts.caveats, note)
    return f"<h2>Caveats</h2>{html}" if html else ""


def opening(study: Finished, rest: str) -> str:
    """`rest` is the HTML of the other pages."""
    gaps = f'<p class="failed">{as_html(study.facts.gaps)}</p>' if study.facts.gaps else ""
    if not study.arms:
        return gaps + paragraphs(study.facts.data.about) + notebooks.raised(study) + _caveats(study)
    data = [*description.tasks(study), study.facts.data.about, *description.tested(study)]
    html = gaps + paragraphs(joined(data)) + _answers(study) + notebooks.raised(study)
    how = [description.labels(study), description.model(study)]
    html += paragraphs(joined(how + description.methods(study, description.in_the_opening(study))))
    after = _beside_readers(study) + _caveats(study)
    text = re.sub("<.*?>", " ", html + after + rest)
    terms = [meaning for word, meaning in TERMS.items() if re.search(rf"\b{word}\b", text)]
    return f"{html}<p><small>{escape(joined([study.metric.meaning, *terms]))}</small></p>\n{after}"
