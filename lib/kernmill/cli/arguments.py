"""From the command line's words to settings."""

from __future__ import annotations

import argparse
from argparse import RawDescriptionHelpFormatter
from collections.abc import Sequence
from typing import NoReturn

from kernmill import __version__
from kernmill.cli.commands import COMMANDS
from kernmill.cli.config_file import read_config
from kernmill.cli.options import OPTIONS
from kernmill.cli.settings import Settings
from kernmill.core.errors import InputError
from kernmill.core.options import SWITCH, Option

_REPORT_ENDINGS = (".json", ".html")


def parse(arguments: Sequence[str]) -> Settings:
    flags = vars(_parser().parse_args(_attach_negative_values(arguments)))
    name = flags.pop("command")
    command = COMMANDS[name]
    given = {key: OPTIONS[key].read(value) for key, value in flags.items() if value not in (None, [])}
    from_flags = frozenset(given)
    sections = {}
    if "config" in given:
        config = read_config(given["config"], own_options=flags, section_names=command.sections)
        sections = config.sections
        for key, value in config.values.items():
            given.setdefault(key, value)  # flags override the file
    for key in command.required:
        if key not in given:
            missing = key.upper() if key == command.positional else OPTIONS[key].flag
            raise InputError(f"{missing} is required. See 'kernmill {name} --help'.")
    for path in given.get("report", ()):
        if not path.endswith(_REPORT_ENDINGS):
            raise InputError(f"--report {path} must end in .json or .html.")
    return Settings(name, given, sections, from_flags)


def split_off_reports(arguments: Sequence[str]) -> tuple[list[str], list[str]]:
    """The reports asked for, even where the other arguments are wrong; and those others that may be paths."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--report", action="append", nargs="?", default=[])
    known, others = parser.parse_known_args(arguments)
    reports = [path for path in known.report if path and path.endswith(_REPORT_ENDINGS)]
    after_the_command = others[1:]
    return reports, [argument.split("=")[-1] for argument in after_the_command]


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See '{self.prog} --help'.")


def _parser() -> _Parser:
    parser = _Parser(prog="kernmill", description="Kernel classifiers for large data.", allow_abbrev=False)
    parser.epilog = "To start: kernmill train TABLE --label-col NAME --model model. Each command has its own --help."
    parser.add_argument("--version", action="version", version=f"kernmill {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, command in COMMANDS.items():
        examples = "".join(f"\n  kernmill {name} {arguments}" for arguments in command.examples)
        own = commands.add_parser(name, help=command.help, allow_abbrev=False)
        own.description, own.formatter_class = f"{command.help}\n\nexamples:{examples}", RawDescriptionHelpFormatter
        own.prog = f"kernmill {name}"
        positional = f" {command.positional.upper()}" if command.positional else ""
        own.usage = f"{own.prog}{positional} [options]"
        for title, entries in command.groups().items():
            group = own.add_argument_group(f"{title} options")
            for entry in entries:
                _add_argument(group, entry, is_positional=entry.name == command.positional)
    return parser


def _add_argument(group: argparse._ArgumentGroup, entry: Option, is_positional: bool) -> None:
    text = _help_text(entry)
    if is_positional:
        count = "*" if entry.kind.repeats else "?"
        group.add_argument(entry.name, nargs=count, metavar=entry.name.upper(), help=text)
    elif entry.kind is SWITCH:
        group.add_argument(entry.flag, dest=entry.name, action=argparse.BooleanOptionalAction, help=text)
    else:
        action = "append" if entry.kind.repeats else "store"
        group.add_argument(entry.flag, dest=entry.name, action=action, metavar=entry.kind.placeholder, help=text)


def _help_text(entry: Option) -> str:
    text = entry.help
    if entry.default not in (None, ()) and entry.kind is not SWITCH:
        text += f" Default: {entry.default}."
    if entry.methods:
        text += f" ({', '.join(entry.methods)})"
    return text.replace("%", "%%")


def _attach_negative_values(arguments: Sequence[str]) -> list[str]:
    """argparse takes a value such as -1=3 or -1e-3 for a flag, unless it is attached with =."""
    joined: list[str] = []
    for argument in arguments:
        starts_as_a_number = argument[:2].lstrip("-").isdigit()
        if joined and starts_as_a_number and _awaits_a_value(joined[-1]):
            joined[-1] += f"={argument}"
        else:
            joined.append(argument)
    return joined


def _awaits_a_value(argument: str) -> bool:
    if not argument.startswith("--"):
        return False
    entry = OPTIONS.get(argument.removeprefix("--").replace("-", "_"))
    return entry is not None and entry.kind is not SWITCH
