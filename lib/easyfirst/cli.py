"""The `easyfirst` command. Each subcommand imports what it needs, so that --help is instant."""

import argparse
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from easyfirst import __version__
from easyfirst.errors import UserError, explain
from easyfirst.sweep.startup import spare_the_collector

if TYPE_CHECKING:
    from easyfirst.study import Study

CSV_COLUMNS = ["image", "label", "votes", "agreement", "level", "group", "split"]


def check(arguments: argparse.Namespace) -> None:
    from easyfirst.data.summary import summarise
    from easyfirst.files import frame_csv
    from easyfirst.settings.studyfile import default_out, find_study, load_settings
    from easyfirst.sweep.checking import check_study, idle_keys

    settings = load_settings(file := find_study(arguments.study), arguments.set)
    cohort = check_study(settings, default_out(file, settings), only_data=arguments.csv)
    print(summarise(cohort, settings), file=sys.stderr if arguments.csv else sys.stdout)
    if arguments.csv:
        extra = [name for name in ("site", "fold") if name in cohort.table]
        sys.stdout.write(frame_csv(cohort.table[[*CSV_COLUMNS, *extra]]))
    else:
        for warning in idle_keys(settings, cohort):
            print(f"\n{warning}")


def _open(arguments: argparse.Namespace, written: str) -> "Study":
    """The study, summarised. The command is about to write a study file called `written`."""
    from easyfirst.settings.studyfile import default_out, find_study, load_settings
    from easyfirst.sweep import processes

    file = find_study(arguments.study)
    settings = load_settings(file, arguments.set)
    # The kernels' imports go on meanwhile, on another core.
    modules = [*processes.FOR_KERNELS, *([] if settings.data.features else processes.FOR_PIXELS)]
    if written == "settings.yaml" and any(
        Path(path).parent.name == "notebooks" for path in settings.notebooks
    ):  # the bundled notebooks, and copies of them, draw figures
        modules += processes.FOR_REPORTS
    processes.warm(modules)

    from easyfirst.data.summary import headline, in_short, summarise
    from easyfirst.study import Study

    study = Study(settings, out=arguments.out or default_out(file, settings), fold=1)
    if study.refusal:
        raise study.refusal
    if file == (study.out / written).resolve() and arguments.set:
        raise UserError(
            "--set would rewrite the study file itself. Edit it, or choose another --out."
        )
    describe = summarise if arguments.length == "full" else in_short
    said = (
        headline(study.cohort) if arguments.length == "brief" else describe(study.cohort, settings)
    )
    print(f"{settings.name}: {said}", file=sys.stderr)
    return study


def tune(arguments: argparse.Namespace) -> None:
    from easyfirst.settings.studyfile import TUNED
    from easyfirst.sweep.tune import tune

    print(f"\n{tune(_open(arguments, TUNED), arguments.workers, arguments.slurm)}")


def compare(arguments: argparse.Namespace) -> None:
    from easyfirst.analysis.comparisons import verdict_csv
    from easyfirst.analysis.finished import Finished
    from easyfirst.analysis.recompute import between

    if arguments.second and arguments.out:
        raise UserError("--out writes one study's report again, so give one folder.")
    if arguments.second:
        sys.stdout.write(between(arguments.first, arguments.second))
        return
    study = Finished.read(arguments.first, needs_plans=not arguments.out)
    if arguments.out:
        from easyfirst.report.page import write_again

        print(f"Report: {write_again(study, arguments.out)}", file=sys.stderr)
    sys.stdout.write(verdict_csv(study.plans, study.judge(study.plans)[0]))


def judge(arguments: argparse.Namespace) -> None:
    from easyfirst.judging.judge import judge_with
    from easyfirst.settings.studyfile import find_study, load_settings

    settings = load_settings(find_study(arguments.study), arguments.set, find_notebooks=False)
    judged = judge_with(settings, arguments.files, arguments.out, arguments.against)
    print(f"{judged}\nReport: {judged.report}")


def plan(arguments: argparse.Namespace) -> None:
    from easyfirst.report.plan import plan

    sys.stdout.write(plan(arguments.folder, arguments.csv))


def pool(arguments: argparse.Namespace) -> None:
    from easyfirst.analysis.pooling import as_csv, pool

    pooled, margin = pool(arguments.folders)
    sys.stdout.write(as_csv(pooled))
    if arguments.out:
        from easyfirst.show.forest import save_pooled

        save_pooled(pooled, margin, arguments.out)


def export(arguments: argparse.Namespace) -> None:
    from easyfirst.handover.export import export_arm

    print(export_arm(arguments.folder, arguments.arm, arguments.out, arguments.fold))


def run(arguments: argparse.Namespace) -> None:
    study = _open(arguments, "settings.yaml")

    from easyfirst.conditions import refuse_impossible
    from easyfirst.store.keys import is_tuned_on
    from easyfirst.sweep.checking import idle_keys, refuse_outdated_copies, refuse_unknown_methods
    from easyfirst.sweep.dry_run import dry_run
    from easyfirst.sweep.runner import Sweep

    refuse_outdated_copies(study.settings.notebooks)
    refuse_unknown_methods(study.settings)
    refuse_impossible(study.settings, study.cohorts)
    for warning in idle_keys(study.settings, study.cohort, running=True, slurm=arguments.slurm):
        print(warning, file=sys.stderr)
    if not is_tuned_on(study.settings, study.cohorts):
        print(
            "Warning: the data, the folds or the metric have changed since `easyfirst tune`, so its"
            " ranking is left out of the results. Tune again to have one.",
            file=sys.stderr,
        )
    if arguments.dry_run:
        print(dry_run(study, arguments.workers))
        return
    sweep = Sweep(study, arguments.workers)
    summary = sweep.run(arguments.slurm, arguments.again)[arguments.length]
    print(f"{summary}\nReport: {study.out / 'report.html'}")
    if sweep.failures:
        raise UserError(*(f"{which} failed: {why}" for which, why in sweep.failures.items()))


def init(arguments: argparse.Namespace) -> None:
    from easyfirst.files import BUNDLE
    from easyfirst.sweep.checking import refuse_outdated_copies

    # The notebooks link to the docs, and those to the changelog.
    patterns = ("notebooks/*.ipynb", "params/*.yaml", "docs/*.md", "CHANGELOG.md")
    sources = sorted(path for pattern in patterns for path in BUNDLE.glob(pattern))
    kept = []
    for source in sources:
        copy = arguments.folder / source.relative_to(BUNDLE)
        copy.parent.mkdir(parents=True, exist_ok=True)
        if copy.exists():
            print(f"Kept your {copy}")
            kept += [copy] if copy.suffix == ".ipynb" else []
        else:
            shutil.copyfile(source, copy)
    refuse_outdated_copies(kept)
    print(
        f"The notebooks and study files are in {arguments.folder}. There, try: easyfirst run quick"
    )


def predict(arguments: argparse.Namespace) -> None:
    from easyfirst.handover.predict import predict

    predictions = predict(arguments.out, arguments.images, arguments.any_size)
    print(*predictions.notes, file=sys.stderr)
    sys.stdout.write(predictions.csv)
    if predictions.failures:
        raise UserError(*predictions.failures)


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"give a whole number from 1, not '{text}'")
    return int(text)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="easyfirst", description="Find out whether a curriculum helps on your medical images."
    )
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    helps = {
        check: "read everything, train nothing, and summarise",
        run: "sweep the study's notebooks over its seeds, and write the report",
        tune: "rank the candidates for the baseline on validation, and write tuned.yaml",
        compare: "recompute a study's intervals from its predictions, or compare two studies",
        judge: "compare predictions that were made anywhere, and write a report",
        plan: "say how many seeds or patients would settle a finished study's questions",
        pool: "average several finished studies, for each planned comparison that they share",
        export: "save one arm of a finished study as a model for predict",
        init: "copy the notebooks and study files into a folder, to edit",
        predict: "print class probabilities for new images as CSV, from a finished study",
    }
    of = {}
    for action, text in helps.items():
        of[action] = commands.add_parser(action.__name__, help=text, description=text.capitalize())
        of[action].set_defaults(action=action)
    for command in (of[check], of[run], of[tune], of[judge]):
        command.add_argument("study", metavar="STUDY", help="a study file, or a name such as quick")
        command.add_argument(
            "--set",
            action="append",
            default=[],
            metavar="KEY=VALUE",
            help="change a key, as in training.epochs=6; may be repeated",
        )
    of[check].add_argument("--csv", action="store_true", help="print only the table as understood")
    for option in (of[run].add_argument, of[tune].add_argument):
        option("--out", type=Path, metavar="DIR", help="the study's folder (default: outputs/NAME)")
        option(
            "--workers",
            type=_positive,
            metavar="N",
            help="kernels at once (default: one a GPU or core)",
        )
        option("--slurm", action="store_true", help="train as a Slurm job array, or collect one")
    of[tune].set_defaults(length="usual")
    lengths = {
        "brief": "print only the answers and their caveats",
        "full": "print the whole summary and every table",
    }
    for name, text in lengths.items():
        of[run].add_argument(
            f"--{name}", dest="length", action="store_const", const=name, default="usual", help=text
        )
    option = of[run].add_argument
    option("--dry-run", action="store_true", help="count the stored and remaining stages")
    option("--again", action="store_true", help="execute the notebooks even if nothing has changed")
    of[compare].add_argument("first", type=Path, metavar="A", help="a finished study's folder")
    of[compare].add_argument(
        "second", type=Path, metavar="B", nargs="?", help="another, with the same test images"
    )
    of[compare].add_argument("--out", type=Path, metavar="DIR", help="also write A's report there")
    option = of[judge].add_argument
    option("files", type=Path, metavar="FILE", nargs="+", help="tables of `image` and the scores")
    option("--against", metavar="NAME", help="the baseline arm (default: the first)")
    option("--out", required=True, type=Path, metavar="DIR", help="a folder for the results")
    for command in (of[plan], of[export]):
        command.add_argument(
            "folder", type=Path, metavar="FOLDER", help="a finished study's folder"
        )
    of[plan].add_argument("--csv", action="store_true", help="print a grid of seeds and groups")
    option = of[pool].add_argument
    option("folders", type=Path, metavar="FOLDER", nargs="+", help="finished studies' folders")
    option("--out", type=Path, metavar="DIR", help="also write a forest plot and tables there")
    option = of[export].add_argument
    option("--arm", required=True, metavar="NAME", help="the arm, as results.csv names it")
    option("--out", required=True, type=Path, metavar="DIR", help="a new folder for the model")
    option("--fold", type=_positive, metavar="K", help="take one fold's model, not their average")
    of[init].add_argument("folder", type=Path, metavar="DIR")
    of[predict].add_argument(
        "out", type=Path, metavar="OUT", help="a finished study's folder, or its model folder"
    )
    of[predict].add_argument(
        "images", type=Path, metavar="IMAGES", help="a folder, a zip or an image; or embeddings"
    )
    of[predict].add_argument(
        "--any-size", action="store_true", help="take images of another size than the study's"
    )
    return parser


def main(words: Sequence[str] | None = None) -> int:
    arguments = _parser().parse_args(words)
    spare_the_collector()
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")  # whatever the locale
    try:
        arguments.action(arguments)
    except (UserError, OSError) as error:
        sys.stdout.flush()
        print(f"easyfirst: {explain(error)}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("easyfirst: stopped. The same command goes on from here.", file=sys.stderr)
        return 130
    return 0
