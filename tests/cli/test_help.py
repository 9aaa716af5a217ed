"""The help is complete, and explains every option."""

import re

import click
import pytest

from ecoc_keras.cli import cli as command_group


def test_the_top_level_help_gives_every_summary_whole(cli):
    words = " ".join(cli("--help").out.split())
    for name, command in command_group.commands.items():
        assert f"{name} {command.help.splitlines()[0]}" in words


@pytest.mark.parametrize("name", command_group.commands)
def test_every_option_is_explained_in_sentences(name):
    for option in command_group.commands[name].params:
        if isinstance(option, click.Option):
            assert re.fullmatch(r"[A-Z].*\.", option.help or ""), option.name
            assert not option.help.startswith("Default"), option.name


def test_the_options_of_train_are_in_named_groups(cli):
    pieces = re.split(r"^(\w[\w ]*):$", cli("train", "--help").out, flags=re.MULTILINE)
    groups = dict(zip(pieces[1::2], pieces[2::2], strict=True))
    assert "--image-size" in groups["Data"]
    assert "--members" in groups["Model"]
    assert "--epochs" in groups["Training"]
    assert "--rotate" in groups["Augmentation"]
    assert re.findall(r"--\w+", groups["Other options"]) == ["--json", "--help"]


def test_the_help_of_attack_lists_the_attacks_and_their_own_options(cli):
    printed = cli("attack", "--help").out
    assert re.search(r"^  pgd  ", printed, re.MULTILINE)
    assert "--step-size" in printed
