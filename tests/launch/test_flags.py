"""The derivation of flags and help text from config fields."""

from dataclasses import dataclass

import pytest

from kg_core.config import define_field
from launch.command import Command


@dataclass(frozen=True, kw_only=True)
class ExampleConfig:
    dim: int = define_field(help="The dimension.")
    shift: float = define_field(help="The shift.", default=0.0)
    loss: str = define_field(help="The loss.", default="bce", choices=("bce", "margin"))
    squared: bool = define_field(help="Square the distance.", default=True)
    entity_count: int = define_field()


@pytest.fixture
def command():
    command = Command("example", "DATA", "An example.", lambda data: None)
    command.define_config_flags(ExampleConfig)
    return command


def test_help_lists_choices_and_declared_defaults_but_no_internal_field(command, capsys):
    assert command.run(["--help"]) == 0
    assert [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()[-4:]] == [
        "--dim The dimension.",
        "--shift The shift. Default: 0.",
        "--loss The loss. One of: bce, margin. Default: bce.",
        "--[no]squared Square the distance. Default: true.",
    ]


def test_set_flags_contain_only_the_latest_command_line(command):
    assert command.run(["data", "--dim", "4", "--shift", "0", "--nosquared"]) == 0
    assert command.get_set_flags(ExampleConfig) == {"dim": 4, "shift": 0.0, "squared": False}
    assert command.run(["data"]) == 0
    assert command.get_set_flags(ExampleConfig) == {}
