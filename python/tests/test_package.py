"""The functions that only run the command."""

import json
import os
import pickle
import subprocess
import sys
from pathlib import Path

import pytest

import stepcast


def test_predict_gives_the_commands_object(command):
    p = stepcast.predict("gpt2", batch=8, seq=1024, clip_grad=True, ema=False, mesh={"dp": 2}, image=None)
    assert p == command("predict", "gpt2", "--batch=8", "--seq=1024", "--clip-grad", "--mesh=dp=2")
    assert (p.step_ms, p.phases_ms.forward, p.assumptions.batch) == (p["step_ms"], p["phases_ms"]["forward"], 8)
    assert pickle.loads(pickle.dumps(p)).mesh.gpus == 2
    assert not hasattr(p, "absent")


def test_errors_carry_the_commands_message(tmp_path):
    with pytest.raises(stepcast.UsageError, match=r'^precision "fp61" is unknown; did you mean'):
        stepcast.predict("gpt2", precision="fp61")
    with pytest.raises(stepcast.UsageError, match="did you mean batch"):
        stepcast.predict("gpt2", batchh=1)
    with pytest.raises(stepcast.UsageError, match='model "--help" is unknown'):
        stepcast.predict("--help")
    with pytest.raises(stepcast.StepcastError, match=r"absent\.json") as caught:
        stepcast.predict(tmp_path / "absent.json")
    assert not isinstance(caught.value, stepcast.UsageError)


def test_a_sweep_keeps_a_row_that_fails(tiny):
    with pytest.warns(stepcast.StepcastWarning, match="row [24]"):
        rows = stepcast.sweep(tiny, batch=range(1, 3), mesh=["dp=2,tp=2", {"pp": 4}])
    assert [("error" in row, row.assumptions.batch) for row in rows] == [(False, 1), (True, 1), (False, 2), (True, 2)]
    assert rows[2].step_ms == stepcast.predict(tiny, batch=2, mesh="dp=2,tp=2").step_ms
    assert repr(rows).splitlines()[0].split()[:2] == ["batch", "step"]
    with pytest.raises(AttributeError, match="since it failed"):
        _ = rows[1].step_ms


def test_plan(tiny):
    plan = stepcast.plan(tiny, seq=512, memory_budget="1GiB", tokens=1e9, price=2)
    best = plan.choices[0]
    assert best.run.cost == pytest.approx(2 * best.run.hours)
    assert plan.to_rows()[0]["step_ms"] == best.prediction.step_ms
    assert best.flags in repr(plan)


def test_a_notebook_shows_users_text_as_text(tiny, tmp_path):
    path = tmp_path / "<img src=x>.json"
    path.write_text(json.dumps(tiny))
    for result in (stepcast.predict(path), stepcast.sweep(path, "gpt2")):
        assert "&lt;img src=x&gt;" in result._repr_html_() and "<img" not in result._repr_html_()


SESSION = """
import importlib.util, json, stepcast
frame = stepcast.sweep("gpt2", batch=[8, 16], seq=1024).to_dataframe()
assert importlib.util.find_spec("stepcast_torch.trace") and not importlib.util.find_spec("torch")
print(json.dumps([stepcast.predict("gpt2", batch=8, seq=1024), frame.set_index("batch").step_ms[8]]))
"""


def test_the_wheel_installs_offline_and_gives_the_commands_numbers(binary, command, plain_python, manual, tmp_path):
    checkout = Path(__file__).parents[2]
    dist = ["go", "run", "./internal/dev/cmd/dist", "-wheels", "-version=v1.2.3", f"-binary={binary}", f"-o={tmp_path}"]
    subprocess.run(dist, cwd=checkout, check=True)
    (wheel,) = tmp_path.glob("stepcast-1.2.3-py3-none-*.whl")
    scripts = tmp_path / "env" / ("Scripts" if sys.platform == "win32" else "bin")
    env = {key: value for key, value in os.environ.items() if not key.startswith(("STEPCAST", "PYTHON"))}

    def run(*words, **more):
        done = subprocess.run(words, cwd=tmp_path, env=env | more, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    run(plain_python, "-m", "venv", "--without-pip", "--system-site-packages", "env")
    run(scripts / "python", "-m", "pip", "install", "--no-index", wheel)
    want = command("predict", "gpt2", "--batch=8", "--seq=1024")
    assert json.loads(run(scripts / "python", "-c", SESSION)) == [want, want["step_ms"]]
    assert (
        json.loads(run("stepcast", "predict", "gpt2", "--batch=8", "--seq=1024", "--json", PATH=str(scripts))) == want
    )
    run(scripts / "python", "-c", manual[0])

    run(plain_python, "-m", "pip", "install", "--no-index", "--target=folder", wheel)
    assert run(plain_python, "-m", "stepcast", "list", "gpus", PYTHONPATH="folder").startswith("GPU")
