"""One small log, as the tests of every format write and read it."""

import ratchet as rt

EXPECTED = {"7": [("5", False), ("4", True)]}


def read(path, **options):
    return {
        task: [(s.text, s.verdict) for s in samples]
        for task, samples in rt.read_log(path, **options).tasks.items()
    }


def inspect_sample(epoch, text, **more):
    choice = {"message": {"content": text}, "stop_reason": "stop"}
    return {"id": 7, "epoch": epoch, "target": "4", "output": {"choices": [choice]}, **more}
