"""The man page and shell completion, each tried with its real consumer."""

import re
import shutil
import subprocess

import pytest

# Prints what bash would offer for the last of its arguments.
BASH = """
source "$0"; COMP_WORDS=(gputrace "$@"); COMP_CWORD=$#
compopt() { echo FILES; }
_gputrace gputrace "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"; printf '%s\\n' "${COMPREPLY[@]}"
"""

# Completion needs a terminal, so this types into an interactive zsh, and prints the line that results.
ZSH = r"""
zmodload zsh/zpty
zpty shell zsh -f -i
zpty -w shell "bindkey -e; autoload compinit; compinit -u -D; source $0"
zpty -w shell 'show() { print "<""<$BUFFER>"">"; exit; }; zle -N show; bindkey ^T show; print RE""ADY'
zpty -r -m shell line '*READY*'
zpty -w -n shell "$1"$'\t\C-t'
zpty -r -m shell line '*<<*>>*'
print -r -- ${${line##*<<}%%>>*}
"""


def needs(program):
    return pytest.mark.skipif(not shutil.which(program), reason=f"{program} is not installed")


def script(bench, shell):
    file = bench.folder / f"completion.{shell}"
    file.write_text(bench.gputrace("completion", shell).stdout)
    return file


def commands(bench):
    listing = re.split("subcommands:", bench.gputrace("--help").stdout, flags=re.IGNORECASE)[1]
    return re.findall(r"^  (\S+)", listing.split("Examples:")[0], re.MULTILINE)


def flags(bench, command):
    rows = re.findall(r"^ {2,8}(?:-\w, *)?(--[\w-]+)", bench.gputrace(command, "--help").stdout, re.MULTILINE)
    return set(rows)


@needs("mandoc")
def test_the_man_page_is_well_formed_and_has_every_command_and_option(bench):
    source = bench.gputrace("manual").stdout
    render = ["mandoc", "-Tascii", "-Owidth=200", "-Werror"]
    page = re.sub(".\b", "", subprocess.check_output(render, input=source, text=True))
    sections = dict(re.findall(r"^   gputrace (\S+)(.*?)(?=^ {0,3}\S)", page, re.MULTILINE | re.DOTALL))
    assert list(sections) == commands(bench) and "report" in sections and "monitor" not in sections
    for command, section in sections.items():
        assert all(flag in section for flag in flags(bench, command) - {"--help"})
        assert "$ " in section, f"{command} has no example"


def test_bash(bench):
    file = script(bench, "bash")

    def offers(*words):
        return bench.untraced(["bash", "-c", BASH, file, *words]).stdout.split()

    assert offers("") == ["-h", "--help", "--version", *commands(bench)]
    for command in commands(bench):
        assert set(offers(command, "--")) == flags(bench, command)
    assert offers("report", "--color", "al") == ["always"]
    assert "bash" in offers("run", "-o", "folder", "--", "bas")
    assert offers("report", "") == offers("run", "-o", "") == offers("run", "python", "--") == ["FILES"]
    assert offers("events", "--pid", "") == []


TYPED = [
    ("gputrace rep", "report"),
    ("gputrace locks --do", "--dot"),
    ("gputrace report --color al", "always"),
    ("gputrace completion fi", "fish"),
    ("gputrace report a_tr", "a_trace"),
]


@needs("zsh")
@pytest.mark.parametrize(("typed", "word"), TYPED)
def test_zsh(bench, typed, word):
    (bench.folder / "a_trace").touch()
    assert bench.untraced(["zsh", "-fc", ZSH, script(bench, "zsh"), typed]).stdout.split()[-1] == word


@needs("fish")
@pytest.mark.parametrize(("typed", "word"), TYPED)
def test_fish(bench, typed, word):
    (bench.folder / "a_trace").touch()
    # It offers nothing for a command that is not on PATH.
    code = f"set -p PATH {bench.build}/bin; source {script(bench, 'fish')}; complete -C '{typed}'"
    assert bench.untraced(["fish", "-c", code], {"HOME": bench.folder}).stdout.split()[0] == word
