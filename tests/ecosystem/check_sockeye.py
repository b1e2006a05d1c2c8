"""Sockeye trains a Transformer to copy, and translates with it."""

import random
import sys


def test_a_copy_task_trains_and_translates(mx, tmp_path, monkeypatch):
    import sockeye.train
    import sockeye.translate

    def write(name, count):
        lines = [" ".join(generator.choices("abcde", k=4)) for _ in range(count)]
        (tmp_path / name).write_text("\n".join(lines) + "\n")
        return lines

    def run(module, command):
        monkeypatch.setattr(sys, "argv", [module.__name__, *command.split()])
        module.main()

    generator = random.Random(0)
    write("train", 640)
    wanted = write("test", 20)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "excepthook", sys.excepthook)
    run(
        sockeye.train,
        "-s train -t train -vs test -vt test -o model --use-cpu --num-layers 1 --transformer-model-size 32 "
        "--num-embed 32 --transformer-attention-heads 2 --transformer-feed-forward-num-hidden 64 "
        "--batch-type sentence --max-updates 400 --checkpoint-interval 400 --initial-learning-rate 0.005 "
        "--batch-size 32 --decode-and-evaluate 0 --max-seq-len 6 --no-bucketing --quiet",
    )
    run(sockeye.translate, "-m model -i test -o translated --use-cpu --beam-size 2 --quiet")
    translated = (tmp_path / "translated").read_text().splitlines()
    assert sum(a == b for a, b in zip(translated, wanted, strict=True)) >= 18
