"""Runs in an environment: many trials behind one import of the framework."""

import importlib
import json
import sys
import traceback
from pathlib import Path

import numpy as np


def try_one(package, fields, name):
    batches, probe, protocol, serve = (
        importlib.import_module(f"{package}.{module}")
        for module in ("batches", "probe", "protocol", "serve")
    )
    task = protocol.Task(**fields)
    backend = serve.import_backend(task)
    try:
        backend.configure(task)
        weights, data = batches.inputs_of(task)
        trainer, losses = backend.build(task, weights), []

        def tick():
            trainer.wait()
            losses.append(trainer.loss() if task.task == "train" else None)
            return len(losses) < 3

        trainer.run(trainer.feed(data), tick)
        described = serve.describe(backend, task, trainer)
        np.savez(f"{name}.npz", **probe.collect(backend, task, weights))
    except Exception as error:
        return {"failed": [*serve.classify(error), traceback.format_exc()]}
    return {"described": described, "losses": losses}


if __name__ == "__main__":
    for name, (package, fields) in json.loads(Path(sys.argv[1]).read_text()).items():
        Path(f"{name}.json").write_text(json.dumps(try_one(package, fields, name)))
