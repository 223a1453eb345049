"""Passwords, tokens and keys reach nothing that is stored."""

import json
import shlex

import pytest

import suite
from suite.system import redact, references
from suite.values.errors import InputError

from helpers import run_suite

SECRET = "made-up-1234"
ROWS = f"""
class Rows(list):
    def __init__(self, count, password=None, **others):
        print('connecting with', password)
        assert password == {SECRET!r}
        super().__init__(range(count))
"""


@pytest.fixture(autouse=True)
def nothing_known(monkeypatch):
    monkeypatch.setattr(redact, "known", set())
    monkeypatch.setattr(references, "with_secrets", {})


@pytest.fixture
def rows(tmp_path):
    (tmp_path / "rows.py").write_text(ROWS)
    return f"{tmp_path}/rows.py:Rows"


@pytest.mark.parametrize(
    "words",
    [
        ["--password", "{}"],
        ["--hf_token={}"],
        ["--api-key", "{}"],
        ["--key", "{}"],
        ["--logger.init_args.apiKey={}"],
        ["WANDB_API_KEY={}"],
        ["AWS_ACCESS_KEY_ID={}"],
        ["+db.password={} with a space"],
        ["--db", "postgresql://me:{}@db/rows"],
        ["--repo=https://{}@example.com/repo.git"],
        ["https://example.com/shard.tar?X-Amz-Signature={}&part=2"],
        ["--options", '{{"secret": "{}", "size": 3}}'],
        ["--header", "Authorization: Bearer {}"],
        ["bash", "-c", "HF_TOKEN={0} python train.py --token '{0}'"],
    ],
)
def test_a_secret_is_taken_out_of_a_command_and_of_its_output(words):
    command = ["python", "train.py", *(word.format(SECRET) for word in words), "--epochs", "3"]
    stored = redact.command(command)
    assert SECRET not in " ".join(stored) and stored[:2] + stored[-2:] == ["python", "train.py", "--epochs", "3"]
    assert redact.command(stored) == stored
    redact.learn(command)
    assert SECRET not in redact.redact(f"Refused: {SECRET} with a space")


def test_ordinary_arguments_stay():
    command = shlex.split(
        "python train.py --max-tokens 512 --tokenizer gpt2 --pad_token [PAD] --label-key target --key train/images "
        "--use_auth_token True --push_token --workers 8 --monkey 12ab-34 s3://bucket/keys lr=0.1 --tag ''"
    )
    assert redact.command(command) == command and not redact.has_lost_secrets(command)
    assert redact.has_lost_secrets(redact.command([*command, "--token", SECRET]))


@pytest.mark.parametrize(
    "more", ["{!r}", "password={!r}", "{0!r}, url='s3://me:{0}@x', login={{'token': {0!r}}}, auth=('me', {0!r})"]
)
def test_a_reference_loses_its_secrets_and_still_works_here(rows, more):
    name = references.name(f"{rows}(5, {more.format(SECRET)})")
    assert SECRET not in name and len(references.resolve(name)) == 5
    references.with_secrets.clear()  # as in a later process
    with pytest.raises(InputError, match="was not stored. Give that argument again"):
        references.resolve(name)


def test_a_reference_without_secrets_keeps_its_spelling(rows):
    assert references.name(reference := f'{rows}(5,key="train", separator="***")') == reference


@pytest.mark.full
def test_a_study_stores_no_secret_of_its_data_and_resumes_once_that_is_given_again(rows, tmp_path, home):
    data, file = f"{rows}(70, password={SECRET!r})", tmp_path / "result.json"
    run_suite("bench", "--data", data, "--libraries", "torch", "--repeats", 1, "--set", "num_workers=0", "--json", file)
    stored = [file, *(path for path in home.rglob("*") if path.is_file() and "environments" not in path.parts)]
    assert [path for path in stored if SECRET.encode() in path.read_bytes()] == []
    resume = ["bench", "--resume", json.loads(file.read_text())["run_id"]]
    assert "Give that argument again" in run_suite(*resume, status=2).stderr
    run_suite(*resume, "--data", data)
    with pytest.raises(InputError, match="Give that argument again"):
        suite.load(file)
    assert len(suite.load(file, data).train_dataloader().dataset) == 70
