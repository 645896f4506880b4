"""The step waits for its batch."""

from collections.abc import Iterator

from ...records import Change
from .case import Case

BATCHED = """rows = BatchSampler(RandomSampler(dataset), batch_size, drop_last=False)
loader = DataLoader(dataset, batch_size=None, sampler=rows)"""
RESIDENT = """all_x, all_y = all_x.to(device), all_y.to(device)
for rows in torch.randperm(len(all_x)).split(batch_size):
    x, y = all_x[rows], all_y[rows]"""
WORKERS = "loader = DataLoader(dataset, ..., num_workers={}, persistent_workers=True)"
PREFETCH = """ready = queue.Queue(2)
def load():
    while True:
        for batch in loader:
            ready.put(batch)
threading.Thread(target=load, daemon=True).start()
x, y = ready.get()  # in each step"""
CUT = "batches = [(x[i : i + size], y[i : i + size]) for i in range(0, len(x), size)]\n"
READY_MADE = {
    "hand": f"{CUT}for x, y in itertools.cycle(batches): ...",
    "fit": f"{CUT}model.fit((batch for batch in itertools.cycle(batches)), steps_per_epoch=...)",
    "tf.data": """stacked = tuple(a.reshape(-1, size, *a.shape[1:]) for a in (x, y))
model.fit(tf.data.Dataset.from_tensor_slices(stacked).prefetch(tf.data.AUTOTUNE))""",
}
ON_DEVICE = {
    "tensorflow": "batches = [(tf.constant(x), tf.constant(y)) for x, y in batches]",
    "torch": "batches = [(x.to(device), y.to(device)) for x, y in batches]",
    "jax": "batches = jax.device_put(batches)",
}


def changes(case: Case) -> Iterator[Change]:
    def change(text: str, code: str, **settings: object) -> Change:
        return Change(cause="input_pipeline", text=text, code=code, settings=settings)

    own, waits = case.settings, case.matters(case.profile.input_share)
    if own.feed == "loader" and waits and own.backend != "torch":
        text = "cut the batches once, with no shuffling between epochs"
        kind = "tf.data" if (case.framework, own.loop) == ("tensorflow", "fit") else own.loop
        made = change(text, READY_MADE[kind], feed="host")
        yield made.model_copy(update={"changes_results": own.task == "train"})
    elif own.feed == "loader" and waits and own.loading != "resident":
        text = "index the tensors directly, with no DataLoader"
        yield change(text, RESIDENT, loading="resident", workers=0)
        if own.loading == "per_sample":
            yield change("let the DataLoader fetch whole batches", BATCHED, loading="batched")
        if not own.workers:
            count = min(len(case.record.worker.affinity) if case.record.worker else 2, 4)
            yield change(f"load in {count} processes", WORKERS.format(count), workers=count)
        if not own.prefetch:
            yield change("load ahead in a thread", PREFETCH, prefetch=True)
    # A copy to the GPU happens inside the step, where it shows as no wait.
    copies = not case.on_cpu or (waits and case.framework == "jax")
    if own.feed == "host" and copies:
        yield change("keep the batches on the device", ON_DEVICE[case.framework], feed="device")
