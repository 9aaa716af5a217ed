"""A mistake or a Ctrl-C ends a command with one clear line."""

import json
import signal
import subprocess

import psutil
import pytest

import ecoc_keras
from support import COMMAND, python, wait_for

# Each of these maps a wrong command to words that its error must contain.
BAD_USAGE = {
    "train mnist tanh16 --recipe rapid": "'rapid' is not one of",
    "train mnist tanh16 --epochs 0": "--epochs",
    "attack runs/bars fgsm": "'fgsm' is not one of",
    "attack runs/bars pgd --examples 0": "1 or more",
    "attack runs/bars pgd --eps much": "not a number",
    "trian": "No such command",
}
BAD_INPUT = {
    "train mnist tanhh16": "Did you mean tanh16",
    "train mnist tanh99999": "4,096",
    "train mnist-sample tanh3": "at least 4",
    "train mnist tanh16 --image-size 9000": "512",
    "train mnist tanh16 --workers 2 --scheduler x": "one of them",
    "train no/such/folder tanh16": "doesn't exist",
    "train . tanh16": "inside the data",
    "attack nowhere pgd": "nowhere is not a run",
    "train mnist tanh16 --architecture suplement": "Did you mean supplement",
    "train mnist tanh16 --architecture no.keras": "no.keras doesn't exist",
    "train mnist tanh16 --learning-rate 0": "above 0",
    "train mnist-sample tanh16 --activation softmax": "needs a one-hot code",
    "train mnist-sample tanhens16 --loss decoded": "one network",
    "train mnist-sample tanh16 --attack-steps 3": "no use for --attack-steps",
}
BAD_INPUT_FOR_A_RUN = {
    "attack runs/bars pgd --eps 8": "from 0 to 1",
    "attack runs/bars pgd --eps nan": "must be a number",
    "attack runs/bars pgd --norm l2": "norm is linf",
    "attack runs/bars cw --eps 0.1": "no setting 'eps'",
    "evaluate runs/bars --skip pdg": "Did you mean pgd",
    "evaluate runs/bars --ood no/such.npz": "doesn't exist",
    "certify runs/bars --eps 2": "from 0 to 1",
    "extend runs/bars --bits 17 --out x": "20, 24",
    "predict runs/bars missing.png": "missing.png doesn't exist",
    "attack runs/bars submitted": "needs from",
    "attack runs/bars pgd --target-class 7": "Unknown class '7'",
    "share runs/bars --out runs": "not empty",
    "figures runs": "has no run.json",
}


def assert_one_line(printed, words):
    assert printed.out == ""
    assert len(printed.err.splitlines()) == 1
    assert words in printed.err


@pytest.mark.parametrize("command", BAD_USAGE)
def test_a_command_line_that_cannot_be_parsed_gets_one_line_and_status_2(cli, command):
    assert_one_line(cli(*command.split(), status=2), BAD_USAGE[command])


@pytest.mark.parametrize("command", BAD_INPUT)
def test_bad_input_gets_one_line_and_status_1(cli, command):
    assert_one_line(cli(*command.split(), status=1), BAD_INPUT[command])


def test_a_misspelt_option_is_refused_in_python_as_on_the_command_line(bars):
    with pytest.raises(ecoc_keras.EcocError, match=r"no setting 'epoch'\. It takes: .*epochs"):
        ecoc_keras.train(bars, "tanh16", epoch=1)


@pytest.mark.slow
@pytest.mark.parametrize("command", BAD_INPUT_FOR_A_RUN)
def test_bad_input_for_an_existing_run_gets_one_line_and_status_1(cli, run, command):
    assert_one_line(cli(*command.split(), status=1), BAD_INPUT_FOR_A_RUN[command])


@pytest.mark.slow
def test_help_lists_tables_and_errors_never_start_keras(run):
    script = """
import contextlib, json, sys
from ecoc_keras.cli import cli, main
helps = [["--help"], *([name, "--help"] for name in cli.commands)]
for arguments in [*helps, ["list"], ["table"], *json.loads(sys.argv[1])]:
    sys.argv[1:] = arguments
    with contextlib.suppress(SystemExit):
        main()
    assert not {"tensorflow", "keras"} & set(sys.modules), arguments
"""
    wrong_commands = [command.split() for command in BAD_USAGE | BAD_INPUT | BAD_INPUT_FOR_A_RUN]
    assert "TanhEns16 on bars" in python(script, json.dumps(wrong_commands))


@pytest.mark.slow
@pytest.mark.parametrize("delay", [0.15, 1.5])
def test_ctrl_c_during_start_up_shows_no_traceback(run, delay):
    with subprocess.Popen(
        [*COMMAND, "attack", run, "cw"],
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        # The delay is in CPU time, so that on a busy machine the signal doesn't arrive before Python has started.
        wait_for(lambda: sum(psutil.Process(process.pid).cpu_times()[:2]) >= delay)
        process.send_signal(signal.SIGINT)
        errors = process.communicate()[1]
    assert process.returncode == 130
    assert errors.lstrip() == "Interrupted. Finished work is saved; the same command resumes.\n"
