"""The `groundglass` command. Each subcommand imports what it needs, so that `--help` is instant."""

import argparse
from collections.abc import Sequence

import groundglass
from groundglass.batch.spread import add_spread_options, positive
from groundglass.commands import exit_on_error, format_figure, format_table
from groundglass.prompts import DEFAULT_MAX_TOKENS, Question


def main(argv: Sequence[str] | None = None) -> None:
    arguments = _parser().parse_args(argv)
    with exit_on_error():
        arguments.run(arguments)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="groundglass", description=groundglass.__doc__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    serve = commands.add_parser("serve", help="run the HTTP service")
    serve.add_argument("--host", default="127.0.0.1", help="default: %(default)s")
    serve.add_argument("--port", type=_port, default=8000, help="default: %(default)s")
    serve.set_defaults(run=_serve)

    ask = commands.add_parser("ask", help="answer one question and print the scored answer as JSON")
    ask.add_argument("image", metavar="IMAGE", help="an image file")
    ask.add_argument("question", metavar="QUESTION")
    ask.add_argument(
        "--option", action="append", default=[], dest="options", metavar="TEXT", help="a choice; repeat it"
    )
    ask.add_argument("--style", choices=DEFAULT_MAX_TOKENS, default="short", help="default: %(default)s")
    ask.add_argument("--max-tokens", type=int, metavar="N")
    ask.set_defaults(run=_ask)

    score = commands.add_parser("score", help="answer and score a whole table")
    score.add_argument("file", metavar="FILE", help="a table with `image` and `question`, or a benchmark's name")
    score.add_argument("--output", "-o", metavar="FILE", help=".csv, .jsonl or .parquet; default: NAME.scored.csv")
    score.add_argument("--images", metavar="FOLDER", help="where image paths start; default: the table's folder")
    score.add_argument("--limit", type=positive, metavar="N", help="only the first N rows")
    score.add_argument("--max-tokens", type=positive, metavar="N")
    add_spread_options(score)
    score.set_defaults(run=_score)
    for answering in (ask, score):
        answering.add_argument("--verify", choices=("none", "auto", "full"), default="none", help="default: none")

    probes = commands.add_parser("probes", help="list, promote or roll back probe bundles")
    actions = probes.add_subparsers(required=True, metavar="ACTION")
    actions.add_parser("list", help="show every bundle").set_defaults(run=_list)
    promote = actions.add_parser("promote", help="make a bundle serve its model")
    promote.add_argument("version", metavar="VERSION")
    promote.set_defaults(run=_promote)
    actions.add_parser("rollback", help="undo the last promotion for GROUNDGLASS_MODEL").set_defaults(run=_rollback)
    return parser


def _port(text: str) -> int:
    if not text.isdecimal() or int(text) > 65535:
        raise argparse.ArgumentTypeError(f"{text!r} is not a port from 0 to 65535")
    return int(text)


def _serve(arguments: argparse.Namespace) -> None:
    from service.server import serve

    serve(groundglass.Settings(), arguments.host, arguments.port)


def _ask(arguments: argparse.Namespace) -> None:
    from groundglass.images import decode_image

    # Before the model loads, so that a typo costs no wait.
    Question.parse(arguments.question, arguments.options)
    picture = decode_image(arguments.image)
    prediction = groundglass.Monitor().predict(
        picture,
        arguments.question,
        options=arguments.options,
        style=arguments.style,
        max_tokens=arguments.max_tokens,
        verify=arguments.verify,
    )
    print(prediction.model_dump_json(indent=2))


def _score(arguments: argparse.Namespace) -> None:
    from groundglass.batch.command import score

    score(arguments)


def _list(_: argparse.Namespace) -> None:
    from groundglass.probes.bundle import Manifest
    from groundglass.probes.metrics import ALL
    from groundglass.probes.store import SHIPPED, Store

    store = Store(groundglass.Settings().store_dir)
    serving = store.serving_versions().values()
    rows = [["version", "status", "model", "images", "consistency AUROC", "mirage AUROC"]]
    for version, folder in store.folders().items():
        status = ["serving"] * (version in serving) + ["shipped"] * (folder.parent == SHIPPED)
        try:
            manifest = Manifest.read(folder)
        except groundglass.BundleError:
            rows.append([version, ", ".join([*status, "unreadable"]), "", "", "", ""])
            continue
        overall = {result.score: result.auroc.value for result in manifest.metrics.results if result.data == ALL}
        aurocs = [format_figure(overall.get(score)) for score in ("consistency", "mirage")]
        model = manifest.target.model + (" (tiled)" if manifest.target.preprocessing.get("tiling") else "")
        rows.append([version, ", ".join(status), model, str(manifest.metrics.training_images), *aurocs])
    print(format_table(rows))


def _promote(arguments: argparse.Namespace) -> None:
    from groundglass.probes.store import Store

    manifest = Store(groundglass.Settings().store_dir).promote(arguments.version)
    print(f"{manifest.version} serves {manifest.target.model}.")


def _rollback(_: argparse.Namespace) -> None:
    from groundglass.probes.store import Store

    settings = groundglass.Settings()
    manifest = Store(settings.store_dir).rollback(settings.model)
    print(f"{manifest.version} serves {manifest.target.model} again.")
