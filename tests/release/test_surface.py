"""Every flag, key, report field, column and Python name of each release still works. More may be added."""

import importlib
import json
import re

import pytest
from sklearn.svm import SVC

import kernmill
import kernmill.spark
from kernmill.cli import main
from release.usage import RELEASES, command_results, folder_of, parameters, plain, recorded

SURFACES = {release: recorded(release, "surface") for release in RELEASES}

# The breaks that CHANGELOG.md lists.
CHANGED_DEFAULTS = {"max_support_vectors"}
OF_THE_SVM = {"support_vectors", "converged", "passes", "dual_objective", "duality_gap", "history"}
OF_THE_SVM |= {f"params.{name}" for name in ("tol", "max_passes", "max_support_vectors", "C", "gamma", "scale")}
OF_THE_SVM |= {f"params.{name}" for name in ("kernel", "degree", "coef0", "time_limit", "epsilon")}


def cases(part):
    """Each release's entries in this part of its record."""
    return [
        pytest.param(name, entry, id=f"{release}-{name}")
        for release, surface in SURFACES.items()
        for name, entry in surface[part].items()
    ]


def option_cases(part):
    """As `cases`, but without the options that an earlier release recorded alike, since each value costs a run."""
    found, seen = [], []
    for case in cases(part):
        name, options = case.values
        new = {key: option for key, option in options.items() if (name, key, option) not in seen}
        seen += [(name, key, option) for key, option in new.items()]
        if new:
            found.append(pytest.param(name, new, id=case.id))
    return found


def values_of(option):
    return option.get("choices") or option["values"]


def toml(table):
    return "".join(f"{key} = {json.dumps(value)}\n" for key, value in table.items())


@pytest.fixture
def refusal(cli, workplace):
    """The error of a command that cannot start, which shows whether its options were accepted."""
    (workplace / "empty.toml").touch()
    for folder in ("demo-output", "taken.jsonl"):  # the demo refuses a folder with other files in it
        (workplace / folder).mkdir()
        (workplace / folder / "other").touch()

    def error_of(*arguments):
        outcome = cli(*arguments, check=False)
        outcome.refused()
        return outcome.report["error"]

    return error_of


def lacks_only_its_input(error):
    return any(words in error for words in ("is required", "not a Kernmill model", "the demo did not write"))


@pytest.mark.parametrize(("command", "flags"), cases("flags"))
def test_the_help_lists_every_flag_and_choice(command, flags, capsys):
    with pytest.raises(SystemExit) as stopped:
        main([command, "--help"])
    assert stopped.value.code == 0
    text = capsys.readouterr().out
    for flag, option in flags.items():
        listed = re.search(rf"^  {flag}(?![\w-]) ?(\S*)", text, re.MULTILINE)
        assert listed, flag
        assert set(option.get("choices", ())) <= set(listed[1].split("|")), flag


@pytest.mark.parametrize(("command", "flags"), option_cases("flags"))
@pytest.mark.long
def test_every_flag_takes_its_values(command, flags, refusal):
    assert not lacks_only_its_input(refusal(command, "--no-such-flag"))
    assert not lacks_only_its_input(refusal(command, "--threads", "many"))
    for flag, option in flags.items():
        for value in values_of(option):
            words = [flag] if value is True else [f"--no-{flag[2:]}"] if value is False else [flag, value]
            assert lacks_only_its_input(refusal(command, *words)), words


@pytest.mark.parametrize(("command", "flags"), option_cases("flags"))
@pytest.mark.long
def test_every_flag_is_a_key_of_a_configuration_file(command, flags, refusal, workplace):
    def is_accepted(key, value):
        (workplace / "keys.toml").write_text(toml({key: value}))
        return lacks_only_its_input(refusal(command, "--config", "keys.toml"))

    assert not is_accepted("no-such-key", 1)
    for flag, option in flags.items():
        if flag != "--config":
            key, values = flag.removeprefix("--"), values_of(option)
            assert all(is_accepted(key, value) for value in values), key
            assert is_accepted(key.replace("-", "_"), values[0]), key


@pytest.mark.parametrize(("section", "keys"), option_cases("pipeline_sections"))
def test_a_pipelines_sections_take_their_keys(section, keys, refusal, workplace):
    def lacks_only_its_data(key, value):
        sections = {"score": {"data": "table.csv", "output": "scores.jsonl"}}
        of_score = {"output": "other.jsonl", "require": ["drift"]} if section == "score" else {}
        sections[section] = sections.get(section, {}) | {key: of_score.get(key, value)}
        text = toml({"data": "absent.csv", "model": "model", "id-col": "id", "time-col": "a", "group-col": "b"})
        text += "".join(f"[{name}]\n{toml(table)}" for name, table in sections.items())
        (workplace / "keys.toml").write_text(text)
        return "absent.csv" in refusal("pipeline", "--config", "keys.toml")

    assert not lacks_only_its_data("no-such-key", 1)
    for key, option in keys.items():
        for value in values_of(option):
            assert lacks_only_its_data(key, value), (key, value)


def test_every_command_gives_its_report_fields_and_columns(cli, workplace):
    def run(*arguments):
        outcome = cli(*arguments, check=False)
        return outcome.status, outcome.report

    results, lost = command_results(run), {}
    for case in cases("runs"):
        name, expected = case.values
        found = results[name]
        assert (found["exit"], found["status"]) == (expected["exit"], expected["status"]), case.id
        missing = set(expected["fields"]) - set(found["fields"])
        if "default" in name.split():  # only an SVM's report has an SVM's fields
            missing = {path for path in missing if path.partition("[]")[0] not in OF_THE_SVM}
        missing |= expected.get("columns", {}).items() - found.get("columns", {}).items()
        if missing:
            lost[case.id] = missing
    assert not lost


def assert_takes_the_same_calls(function, released):
    """Old parameters keep their defaults, and their positions if they had any. New ones are optional."""
    current = parameters(function)
    positional = [parameter for parameter in released if parameter["kind"] == "POSITIONAL_OR_KEYWORD"]
    assert current[: len(positional)] == positional
    defaults = {parameter["name"]: parameter["default"] for parameter in current}
    for parameter in released:
        if not parameter["kind"].startswith("VAR_"):
            is_same = defaults.pop(parameter["name"]) == parameter["default"]
            assert is_same or parameter["name"] in CHANGED_DEFAULTS, parameter["name"]
    for parameter in current:
        if parameter["name"] in defaults and not parameter["kind"].startswith("VAR_"):
            assert parameter["default"] != "required", parameter["name"]


@pytest.mark.parametrize(("path", "entry"), cases("python"))
def test_every_python_name_takes_the_same_calls(path, entry):
    if path == "kernmill.sklearn.SVC" and SVC().probability is False:
        pytest.skip("its defaults are scikit-learn's own, and were recorded under a later version")
    module_name, _, name = path.rpartition(".")
    module = importlib.import_module(module_name)
    assert name in module.__all__
    assert_takes_the_same_calls(getattr(module, name), entry["parameters"])
    for method, released in entry.get("methods", {}).items():
        assert_takes_the_same_calls(getattr(getattr(module, name), method), released)


def test_a_loaded_model_takes_the_same_calls(release):
    model = kernmill.load(folder_of(release) / "streamed")
    for method, released in SURFACES[release]["predictor"].items():
        assert_takes_the_same_calls(getattr(model, method), released)


@pytest.mark.parametrize(("name", "params"), cases("spark_params"))
def test_every_spark_param_keeps_its_default_getter_and_setter(name, params):
    cls = getattr(kernmill.spark, name)
    assert f"{cls.__module__}.{cls.__name__}" == f"kernmill.spark.{name}"  # as saved pipelines record it
    for param, released in params.items():
        instance = cls()
        default = instance.getOrDefault(param) if instance.hasDefault(param) else None
        assert plain(default) == released["default"] or param in CHANGED_DEFAULTS, param
        assert getattr(instance, f"set{released['accessor']}")(released["set"]) is instance
        for configured in (instance, cls(**{param: released["set"]})):
            value = getattr(configured, f"get{released['accessor']}")()
            assert plain(value) == released["get"], param
