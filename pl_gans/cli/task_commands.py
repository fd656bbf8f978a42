"""`pl-gans generate`, `interpolate` and `project`, whose flags are those of the model's task."""

import argparse
import inspect
from collections.abc import Iterator

from pl_gans.cli.arguments import MODEL, OWN_PARSERS, add_model_options
from pl_gans.cli.flags import add_flags, model_arguments
from pl_gans.cli.using import choose_device, open_model
from pl_gans.errors import InputError
from pl_gans.models import registry
from pl_gans.tasks import Task


def run(command: str, arguments: list[str]) -> None:
    name = f"{command}_files"
    # Before the model, a flag's values could be taken for it, unless all flags are known.
    first = (
        _parser(command, add_help=False)
        if arguments[:1] and arguments[0][:1] != "-"
        else _parser_of_all_tasks(command)
    )
    chosen, _ = first.parse_known_args(arguments)
    device = choose_device(chosen.device)
    model = open_model(chosen.model, chosen.kind, chosen.networks)
    if not (method := getattr(model.task, name, None)):
        raise InputError(f"A {model.family} model cannot {command}. See `pl-gans generate --help`.")

    parser, parameters = _parser(command), inspect.signature(method).parameters
    add_flags(parser, method, parameters)
    known, unknown = parser.parse_known_args(arguments)
    options = {key: value for key, value in vars(known).items() if key in parameters}
    if unknown:
        flags = ", ".join(f"--{key}" for key in parameters)
        raise InputError(
            f"{unknown[0].partition('=')[0]} does not apply to this use of a {model.family} "
            f"model. It takes {flags}."
        )
    for key in (key for key in parameters if parameters[key].default is inspect.Parameter.empty):
        if key not in options:
            raise InputError(f"A {model.family} model needs --{key}.")
    for key in options.keys() & model_arguments(method):
        options[key] = open_model(options[key]).to(device)
    model.to(device)
    method(**options)


def _parser(command: str, add_help: bool = True) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        f"pl-gans {command}",
        description=OWN_PARSERS[command][1],
        epilog=f"`pl-gans {command} MODEL --help` lists the flags of one model.",
        add_help=add_help,
    )
    parser.add_argument("model", help=MODEL)
    add_model_options(parser)
    return parser


def _parser_of_all_tasks(command: str) -> argparse.ArgumentParser:
    for family in registry.built_in():
        registry.family_class(family)
    parser, seen = _parser(command), {"self"}
    for task in _subclasses(Task):
        if method := vars(task).get(f"{command}_files"):
            names = [key for key in inspect.signature(method).parameters if key not in seen]
            add_flags(parser, method, names)
            seen.update(names)
    return parser


def _subclasses(kind: type[Task]) -> Iterator[type[Task]]:
    for child in kind.__subclasses__():
        yield child
        yield from _subclasses(child)
