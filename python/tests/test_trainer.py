"""The callback, in a real Trainer on the CPU."""

import csv
import time
import warnings

import peft
import pytest
import torch
import transformers

import stepcast
from stepcast.trainer import StepcastCallback


def train(model, callback, folder, seq=16, **arguments):
    arguments = {"per_device_train_batch_size": 2, "max_steps": 5, "save_strategy": "no"} | arguments
    args = transformers.TrainingArguments(folder, use_cpu=True, report_to=[], disable_tqdm=True, **arguments)
    ids = torch.arange(seq).remainder(256)
    rows = [{"input_ids": ids, "labels": ids}] * 4096
    transformers.Trainer(model, args, train_dataset=rows, callbacks=[callback]).train()


@pytest.fixture(autouse=True)
def without_datasets(monkeypatch):
    """The checkout's Go package of that name would pass for the library."""
    monkeypatch.setattr("transformers.trainer.is_datasets_available", lambda: False)


@pytest.fixture
def model(tiny):
    return transformers.LlamaForCausalLM(transformers.LlamaConfig.from_dict(tiny))


def test_it_adds_the_measured_step_to_a_table_that_stepcast_reads(model, tmp_path, command):
    table, pause_ms = tmp_path / "steps.csv", 20
    model.lm_head.register_forward_hook(lambda *_: time.sleep(pause_ms / 1e3))
    callback = StepcastCallback(table, gpu="H100")
    with warnings.catch_warnings():
        warnings.simplefilter("error", stepcast.StepcastWarning)
        train(model, callback, tmp_path, gradient_accumulation_steps=2, optim="adamw_torch")
        assert (callback.prediction.verdict, callback.prediction.parameters) == ("fits", model.num_parameters())
        adapted = peft.get_peft_model(model, peft.LoraConfig(r=4, target_modules=["q_proj"], task_type="CAUSAL_LM"))
        train(adapted, callback, tmp_path)
    assert callback.prediction.trainable_parameters == adapted.get_nb_trainable_parameters()[0]
    assert not adapted._forward_pre_hooks

    full, lora = csv.DictReader(table.open())
    want = {"gpu": "cpu", "batch": "2", "seq": "16", "accumulate": "2", "precision": "fp32", "lora": "", "ac": ""}
    assert {key: full[key] for key in want} == want and float(full["step_ms"]) > 2 * pause_ms
    assert (lora["lora"], lora["lora_modules"], lora["model"]) == ("4", "q_proj", full["model"])
    assert len(command("evaluate", table)["rows"]) == 2


def test_the_manuals_examples_run(model, manual, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ids = torch.arange(16)
    args = transformers.TrainingArguments(tmp_path, use_cpu=True, report_to=[], max_steps=5, save_strategy="no")
    given = {"stepcast": stepcast, "Trainer": transformers.Trainer, "model": model, "args": args, "ids": ids[None]}
    exec("".join(manual[1:]), given | {"data": [{"input_ids": ids, "labels": ids}] * 64})
    assert len(list(csv.DictReader((tmp_path / "steps.csv").open()))) == 1


def test_it_warns_before_the_first_step_that_the_run_wont_fit(model, tmp_path):
    model.register_forward_pre_hook(lambda *_: pytest.fail("the step ran"))
    with (
        warnings.catch_warnings(),
        pytest.raises(stepcast.StepcastWarning, match=r"won't fit on T4.*It would fit with"),
    ):
        warnings.simplefilter("error", stepcast.StepcastWarning)
        train(model, StepcastCallback(None, gpu="T4"), tmp_path, seq=2048, per_device_train_batch_size=2048)


def test_a_failure_of_stepcast_doesnt_stop_the_training(model, tmp_path):
    with pytest.warns(stepcast.StepcastWarning) as caught:
        train(model, StepcastCallback(tmp_path / "absent" / "steps.csv", gpu="H1000"), tmp_path)
    first, second = (str(w.message) for w in caught if w.category is stepcast.StepcastWarning)
    assert 'GPU "H1000" is unknown' in first and "no step was added" in second
