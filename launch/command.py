"""The base of every launcher: flag parsing, help text, logging, and the conversion of errors to exit statuses."""

import io
import logging
import os
import re
import sys
import textwrap
from collections.abc import Callable, Collection, Sequence
from enum import IntEnum
from typing import Any

from absl import flags

from kg_core.config import Flag, get_field_default, get_field_type, get_flag_fields
from kg_core.errors import InputError, NonFiniteError
from kg_core.escaping import escape_control_characters

log = logging.getLogger("kg_complete")

_HELP_WIDTH = 110
_HELP_INDENT = 28
_OUT_OF_MEMORY_PATTERN = "RESOURCE_EXHAUSTED|Out of memory"
_DEFINE_FUNCTIONS: dict[type, Callable[..., Any]] = {
    bool: flags.DEFINE_boolean,
    int: flags.DEFINE_integer,
    float: flags.DEFINE_float,
    str: flags.DEFINE_string,
}


class ExitStatus(IntEnum):
    SUCCESS = 0
    FAILURE = 1
    INVALID_INPUT = 2
    INTERRUPTED = 130


class _TqdmHandler(logging.Handler):
    """Writes log records to stderr, above any progress bar."""

    def emit(self, record: logging.LogRecord) -> None:
        from tqdm import tqdm

        tqdm.write(escape_control_characters(record.getMessage()), file=sys.stderr)


def _format_default(default: Any) -> str:
    if isinstance(default, bool):
        return str(default).lower()
    return f"{default:g}" if isinstance(default, float) else str(default)


def _wrap_help(text: str, label: str = "", indent: int = 0) -> str:
    """Never breaks a line at a hyphen, which would split a flag or a model name."""
    return textwrap.fill(
        text, _HELP_WIDTH, initial_indent=label.ljust(indent), subsequent_indent=" " * indent, break_on_hyphens=False
    )


class Command:
    """A subcommand of `kgc`, with its own flags.

    Args:
        name: The subcommand's name.
        usage: Its positional arguments, such as "DIR FILE". Optional ones are in brackets, as in "DIR [DATA]".
        description: The text that --help prints above the flags.
        action: Called with the positional arguments. Returns the exit status, or None for success.
    """

    def __init__(
        self, name: str, usage: str, description: str | None, action: Callable[..., ExitStatus | None]
    ) -> None:
        self._name = name
        self._usage = usage
        self._description = description
        self._action = action
        self._help_entries: list[str] = []
        self.flags = flags.FlagValues()
        self.define_switch("json", "Print the result as JSON.")

    def _add_flag(self, value_type: type, name: str, default: Any, label: str, help: str) -> None:
        if name not in self.flags:  # Model families share some flags, and each has its own help entry for them.
            _DEFINE_FUNCTIONS[value_type](name, default, help, flag_values=self.flags)
        self._help_entries.append(_wrap_help(help, f"  {label}", _HELP_INDENT))

    def define_switch(self, name: str, help: str) -> None:
        """Defines a boolean flag that is false unless it is set."""
        self._add_flag(bool, name, False, f"--{name}", help)

    def define_flag(self, value_type: type, name: str, default: Any, help: str) -> None:
        """Defines a flag of type bool, int, float or str. Its help entry states `default`, unless that is None."""
        if default is not None:
            help += f" Default: {_format_default(default)}."
        self._add_flag(value_type, name, default, f"--[no]{name}" if value_type is bool else f"--{name}", help)

    def define_config_flags(self, config_class: type, heading: str = "", exclude: Collection[str] = ()) -> None:
        """Defines a flag for each user-settable field of `config_class`, except those named in `exclude`."""
        if heading:
            self._help_entries.append("\n" + _wrap_help(f"{heading}:"))
        for name, spec in get_flag_fields(config_class).items():
            if name in exclude:
                continue
            flag: Flag = spec.metadata["flag"]
            help = f"{flag.help} One of: {', '.join(map(str, flag.choices))}." if flag.choices else flag.help
            self.define_flag(get_field_type(spec), name, get_field_default(spec), help)

    def is_flag_set(self, name: str) -> bool:
        """Returns whether the command line contains this flag."""
        return name in self.flags and bool(self.flags[name].present)

    def get_set_flags(self, config_class: type) -> dict[str, Any]:
        """Returns the values of those flags of `config_class` that the command line contains, by name."""
        return self.get_flag_values(*filter(self.is_flag_set, get_flag_fields(config_class)))

    def get_flag_values(self, *names: str) -> dict[str, Any]:
        """Returns the values of these flags by name, with the default for any that is not set."""
        return {name: self.flags[name].value for name in names}

    def _parse_arguments(self, arguments: Sequence[str]) -> list[str]:
        """Sets the flags, and returns the positional arguments."""
        help_hint = f"See kgc {self._name} --help."
        self.flags.unparse_flags()
        try:
            positional_arguments = self.flags([self._name, *arguments])[1:]
        except flags.Error as error:
            raise InputError(f"{str(error).rstrip('.')}. {help_hint}".replace("?.", "?")) from None
        max_count = len(self._usage.split())
        min_count = max_count - self._usage.count("[")
        if not min_count <= len(positional_arguments) <= max_count or not all(positional_arguments):
            quoting_hint = " Quote any value that contains spaces." if len(positional_arguments) > max_count else ""
            raise InputError(f"Expected {self._usage}; got {positional_arguments}.{quoting_hint} {help_hint}")
        return positional_arguments

    def _print_error(self, message: str) -> None:
        escaped_message = "\n".join(map(escape_control_characters, message.split("\n")))
        print(f"kgc {self._name}: {escaped_message}", file=sys.stderr)

    def run(self, arguments: Sequence[str]) -> int:
        """Runs the command with `arguments`, which exclude its name, and returns the exit status."""
        if {"--help", "-h"} & set(arguments):
            header = f"Usage: kgc {self._name} {self._usage} [flags]\n\n{self._description}\n"
            print(header, *self._help_entries, sep="\n")
            return ExitStatus.SUCCESS
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(encoding="utf-8")
        log.handlers = [_TqdmHandler()]
        log.propagate = False
        log.setLevel(logging.INFO)
        try:
            status = self._action(*self._parse_arguments(arguments)) or ExitStatus.SUCCESS
            sys.stdout.flush()
            return status
        except BrokenPipeError:  # A consumer such as `head` has closed the pipe, which is not a failure.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return ExitStatus.SUCCESS
        except (InputError, NonFiniteError, OSError) as error:
            self._print_error(str(error))
            return ExitStatus.INVALID_INPUT if isinstance(error, InputError) else ExitStatus.FAILURE
        except (MemoryError, RuntimeError) as error:
            if isinstance(error, RuntimeError) and not re.search(_OUT_OF_MEMORY_PATTERN, str(error)):
                raise
            self._print_error("out of memory. Lower --dim or --batch_size, or use less data.")
            return ExitStatus.INVALID_INPUT
        except KeyboardInterrupt:
            self._print_error("interrupted.")
            return ExitStatus.INTERRUPTED
