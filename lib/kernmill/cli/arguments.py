"""From the command line's words, and the TOML file of --config, to settings."""

from __future__ import annotations

import argparse
import tomllib
from collections.abc import Sequence
from typing import Any, NoReturn

from kernmill import __version__
from kernmill.cli.commands import COMMANDS
from kernmill.cli.options import OPTIONS, Settings, checked_keys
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
    if path := given.get("config"):
        table = _read_toml(path)
        sections = {title: table.pop(title) for title in command.sections if isinstance(table.get(title), dict)}
        # A file with sections belongs to one command. Any other may serve several, whose keys are then only checked.
        known = {key: OPTIONS[key] for key in flags} if command.sections else OPTIONS
        for key, value in checked_keys(table, known, path).items():
            if key in flags:
                given.setdefault(key, value)  # flags override the file
    for key in command.required:
        if key not in given:
            missing = key.upper() if key == command.positional else OPTIONS[key].flag
            raise InputError(f"{missing} is required. See 'kernmill {name} --help'.")
    for path in given.get("report", ()):
        if not path.endswith(_REPORT_ENDINGS):
            raise InputError(f"--report {path} must end in .json or .html.")
    return Settings(name, given, sections, from_flags)


def _read_toml(path: str) -> dict[str, Any]:
    try:
        with open(path, encoding="utf-8-sig") as file:
            return tomllib.loads(file.read())
    except (OSError, ValueError) as error:
        raise InputError(f"{path} cannot be read as TOML: {error}. Check the file.") from None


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
        positional = f" {command.positional.upper()}" if command.positional else ""
        subparser = commands.add_parser(
            name,
            help=command.help,
            usage=f"kernmill {name}{positional} [options]",
            description=f"{command.help}\n\nexamples:{examples}",
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )
        for title, entries in command.groups().items():
            group = subparser.add_argument_group(f"{title} options")
            for entry in entries:
                _add_argument(group, entry, is_positional=entry.name == command.positional)
    return parser


def _add_argument(group: argparse._ArgumentGroup, entry: Option, is_positional: bool) -> None:
    text = entry.help
    if entry.default not in (None, ()) and entry.kind is not SWITCH:
        text += f" Default: {entry.default}."
    if entry.methods:
        text += f" ({', '.join(entry.methods)})"
    text = text.replace("%", "%%")
    if is_positional:
        count = "*" if entry.kind.repeats else "?"
        group.add_argument(entry.name, nargs=count, metavar=entry.name.upper(), help=text)
    elif entry.kind is SWITCH:
        group.add_argument(entry.flag, dest=entry.name, action=argparse.BooleanOptionalAction, help=text)
    else:
        action = "append" if entry.kind.repeats else "store"
        group.add_argument(entry.flag, dest=entry.name, action=action, metavar=entry.kind.placeholder, help=text)


def _attach_negative_values(arguments: Sequence[str]) -> list[str]:
    """argparse takes a value such as -1=3 or -1e-3 for a flag, unless it is attached with =."""
    flags_with_values = {entry.flag for entry in OPTIONS.values() if entry.kind is not SWITCH}
    joined: list[str] = []
    for argument in arguments:
        starts_as_a_number = argument[:2].lstrip("-").isdigit()
        if joined and starts_as_a_number and joined[-1] in flags_with_values:
            joined[-1] += f"={argument}"
        else:
            joined.append(argument)
    return joined
