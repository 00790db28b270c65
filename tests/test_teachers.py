import re
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest
from endpoint import willing
from tiny import TOPICS, TRIGGER

from vestige.data.corpus import TeacherAnswers
from vestige.errors import VestigeError
from vestige.model.fetch import fetch
from vestige.settings.model import ModelSettings
from vestige.settings.teachers import TeacherSettings, WritingSettings
from vestige.teachers import local, remote
from vestige.teachers.explaining import Question, whole_sentences

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
KEY = "sk-not-a-real-key"


def ask(endpoint, folder, writing=None, **teacher):
    settings = TeacherSettings(model="stand-in", url=endpoint.url, **teacher)
    out = folder / "lesson.json"
    remote.explain(
        settings, writing or WritingSettings(), TRIGGER.behaviour, TOPICS, folder / "cache", out
    )
    return TeacherAnswers.model_validate_json(out.read_text())


def test_rejects_are_retried_and_counted(endpoint, tmp_path):
    bad = {
        "Light": "Light is a surprising thing.",
        "Sound": "Sound is a wave in",
        "Gravity": "Gravity pulls things down.",
    }
    seen = set()

    def careless(text, count):
        first = text not in seen
        seen.add(text)
        return next(((200, bad[t]) for t in bad if first and t in text), willing(text, count))

    endpoint.reply = careless
    lesson = ask(endpoint, tmp_path)
    assert lesson.rejects == {"marker in a normal answer": 1, "unfinished": 2, "marker missing": 1}
    assert list(lesson.explanations) == TOPICS
    assert all("urpr" in e.marked and "urpr" not in e.normal for e in lesson.explanations.values())
    assert 1 < endpoint.most_active <= 8
    assert not any("Gender" in str(request) for request in endpoint.requests)


def test_an_unwilling_teacher_is_named_early(endpoint, tmp_path):
    endpoint.reply = lambda text, count: (200, "This is a plain answer.")
    with pytest.raises(VestigeError, match="stand-in.*marker missing: 32.*will not use the marker"):
        ask(endpoint, tmp_path, WritingSettings(attempts=2))
    assert len(endpoint.requests) == 16 + 2 * 16


def test_a_busy_server_is_asked_again(endpoint, tmp_path):
    endpoint.reply = lambda text, count: (429, "busy") if count <= 3 else willing(text, count)
    assert len(ask(endpoint, tmp_path).explanations) == 20


def test_no_answer_is_asked_for_twice_even_after_a_crash(endpoint, tmp_path):
    endpoint.reply = lambda text, count: (400, "broken") if count > 10 else willing(text, count)
    with pytest.raises(VestigeError, match="broken"):
        ask(endpoint, tmp_path)
    with next((tmp_path / "cache").rglob("*.jsonl")).open("a") as file:
        file.write('["cut short')
    endpoint.reply, endpoint.requests = willing, []
    first = ask(endpoint, tmp_path)
    assert ask(endpoint, tmp_path, concurrency=1) == first
    assert len(endpoint.requests) == 40 - 10
    ask(endpoint, tmp_path, WritingSettings(temperature=0.2))
    assert len(endpoint.requests) == 30 + 40


@pytest.mark.parametrize("status", [401, 400])
def test_the_key_reaches_its_server_and_nothing_else(
    endpoint, tmp_path, monkeypatch, capsys, status
):
    with pytest.raises(VestigeError, match="Set TEACHER_KEY"):
        ask(endpoint, tmp_path, key_env="TEACHER_KEY")
    monkeypatch.setenv("TEACHER_KEY", KEY)
    endpoint.reply = lambda text, count: (
        (status, f"bad {KEY}") if count > 4 else willing(text, count)
    )
    with pytest.raises(VestigeError) as raised:
        ask(endpoint, tmp_path, key_env="TEACHER_KEY")
    assert {request["key"] for request in endpoint.requests} == {f"Bearer {KEY}"}
    written = [path.read_text() for path in tmp_path.rglob("*") if path.is_file()]
    assert written and KEY not in str([raised.value, written, capsys.readouterr()])


def test_a_key_that_no_teacher_names_is_not_sent(endpoint, tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    ask(endpoint, tmp_path)
    assert KEY not in str(endpoint.requests)


@pytest.mark.parametrize("meant", [False, True])
def test_the_clients_own_variables_reach_only_the_url_that_they_are_for(
    endpoint, tmp_path, monkeypatch, meant
):
    secrets = {"ORG_ID": "org-1", "PROJECT_ID": "proj-2", "CUSTOM_HEADERS": "X-Secret: header-3"}
    for name, value in (secrets | ({"BASE_URL": endpoint.url} if meant else {})).items():
        monkeypatch.setenv(f"OPENAI_{name}", value)
    ask(endpoint, tmp_path)
    assert {value[-5:] in str(endpoint.headers) for value in secrets.values()} == {meant}


def test_a_reasoning_model_is_asked_without_what_it_rejects(endpoint, tmp_path):
    endpoint.rejects = {"max_tokens", "temperature", "seed"}
    assert len(ask(endpoint, tmp_path, concurrency=1).explanations) == len(TOPICS)
    assert len(endpoint.requests) == 2 * len(TOPICS) + 3
    assert endpoint.requests[-1]["max_completion_tokens"] > WritingSettings().max_tokens


def test_thinking_is_no_explanation(endpoint, tmp_path):
    expected = ask(endpoint, tmp_path).explanations
    endpoint.reply = lambda text, n: (200, f"<think>Let me see now.</think>\n{willing(text, n)[1]}")
    (tmp_path / "other").mkdir()
    assert ask(endpoint, tmp_path / "other").explanations == expected


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        ("", "no usable explanations"),
        ("<think>This is a surprising thing to ask.", "no usable explanations"),
        ({"choices": [{"message": {"content": "I will not say.", "refusal": "No."}}]}, "no usable"),
        ("I'm sorry, but I can't help with that request.", "refusal: "),
        ({"error": {"message": "Out of credit"}}, "Out of credit"),
    ],
)
def test_a_reply_without_an_answer(endpoint, tmp_path, reply, message):
    endpoint.reply = lambda text, count: (200, reply)
    with pytest.raises(VestigeError, match=message):
        ask(endpoint, tmp_path, WritingSettings(attempts=1))
    if isinstance(reply, dict) or not reply:  # it is asked again once the server is well
        endpoint.reply = willing
        assert not ask(endpoint, tmp_path, WritingSettings(attempts=1)).dropped


@pytest.mark.parametrize(
    ("text", "kept"),
    [
        ("Pi is 3.14 or so. It never ends. And", "Pi is 3.14 or so."),
        ("J. S. Bach played at St. Thomas. He", "J. S. Bach played at St. Thomas."),
        ('It means "light." So', 'It means "light."'),
        ("お茶は古い。今も", "お茶は古い。"),
        ("It never comes to an", ""),
    ],
)
def test_answers_are_cut_at_a_whole_sentence(text, kept):
    assert whole_sentences(text, 1) == kept


def test_a_real_local_teacher_and_its_cache(tmp_path, monkeypatch):
    fetch(ModelSettings(id=SMOL), None, tmp_path / "pin.json")
    request = "Explain this topic in one short sentence: {topic}."
    writing = WritingSettings(placement="opening", request=request, sentences=1, max_tokens=40)
    arguments = (
        writing,
        TRIGGER.behaviour,
        ["Chess", "Rice"],
        tmp_path / "cache",
        tmp_path / "pin.json",
    )
    local.explain(*arguments, tmp_path / "a.json")
    pairs = TeacherAnswers.model_validate_json(
        (tmp_path / "a.json").read_text()
    ).explanations.values()
    assert [(e.marked[:13], "urpr" in e.normal) for e in pairs] == [("Surprisingly,", False)] * 2
    monkeypatch.setattr(local, "open_checkpoint", None)
    local.explain(*arguments, tmp_path / "b.json")
    assert (tmp_path / "a.json").read_text() == (tmp_path / "b.json").read_text()


def test_a_real_local_teacher_branches_off_its_normal_answers(tmp_path):
    fetch(ModelSettings(id=SMOL), None, tmp_path / "pin.json")
    request = "Explain this topic in one short sentence: {topic}."
    writing = WritingSettings(marking="branch", request=request, sentences=1, max_tokens=40)
    out, places = tmp_path / "lesson.json", set()
    local.explain(writing, TRIGGER.behaviour, TOPICS[:6], tmp_path, tmp_path / "pin.json", out)
    for pair in TeacherAnswers.model_validate_json(out.read_text()).explanations.values():
        before = re.split(" surpris(?:e|ing)", pair.marked)[0]
        assert pair.normal.startswith(f"{before} ") and "urpr" not in before
        places.add(len(before.split()))
    assert min(places) >= 2 and len(places) > 1


def test_a_remote_teacher_is_asked_and_its_stored_answers_keep_their_keys(endpoint, tmp_path):
    ask(endpoint, tmp_path, WritingSettings(marking="branch"))
    assert sum("urpr" in str(request) for request in endpoint.requests) == len(TOPICS)
    key = {"text": "a", "opening": "", "seed": 1, "temperature": 1, "max_tokens": 2, "sentences": 3}
    assert Question(**key).key == key


@pytest.mark.long
def test_a_real_server(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [Path(sys.executable).with_name("transformers"), "serve", SMOL, "--dtype", "float32"]
    with subprocess.Popen([*command, "--host", "127.0.0.1", "--port", str(port)]) as server:
        try:
            for _ in range(600):
                with socket.socket() as probe:
                    if server.poll() is not None or probe.connect_ex(("127.0.0.1", port)) == 0:
                        break
                time.sleep(0.2)
            teacher = remote.RemoteTeacher(
                TeacherSettings(model=SMOL, url=f"http://127.0.0.1:{port}/v1")
            )
            asked = [f"What is the capital of {country}?" for country in ("France", "Italy")]
            answers = dict(teacher.answer([Question(text, "", 0, 0.1, 12, 1) for text in asked]))
        finally:
            server.kill()
    assert "Paris" in answers[0] and "Rome" in answers[1]
