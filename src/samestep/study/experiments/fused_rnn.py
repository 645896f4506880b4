"""A recurrent layer loops over time, where the library has one kernel for all steps."""

from collections.abc import Iterator

from ...records import Change
from .case import Case

UNPACKED = """outputs, _ = rnn(padded)  # with no pack_padded_sequence
last = outputs[torch.arange(len(outputs)), lengths - 1]"""
TORCH = "torch.backends.mkldnn.enabled = torch.backends.cudnn.enabled = True"
KERAS = {
    "lstm": """class FusedLSTM(keras.layers.LSTM):  # forwards, and with padding at the end only
    def inner_loop(self, sequences, initial_state, mask, training=False):
        kernel, recurrent, bias = (weight.value for weight in self.cell.weights)
        weights = kernel.T.contiguous(), recurrent.T.contiguous(), bias, torch.zeros_like(bias)
        start = [state[None] for state in initial_state]
        out, h, c = torch.lstm(sequences, start, weights, True, 1, 0.0, True, False, True)
        last = h[0] if mask is None else out[torch.arange(len(out)), mask.sum(1) - 1]
        return last, out, [h[0], c[0]]""",
    "gru": """class FusedGRU(keras.layers.GRU):  # forwards, and with padding at the end only
    def inner_loop(self, sequences, initial_state, mask, training=False):
        kernel, recurrent, bias = (weight.value for weight in self.cell.weights)
        parts = (weight.chunk(3) for weight in (kernel.T, recurrent.T, *bias))
        weights = [torch.cat([r, z, h]) for z, r, h in parts]
        start = initial_state[0][None]
        out, h = torch.gru(sequences, start, weights, True, 1, 0.0, True, False, True)
        last = h[0] if mask is None else out[torch.arange(len(out)), mask.sum(1) - 1]
        return last, out, [h[0]]""",
}
CUDNN = "keras.layers.LSTM(units, use_cudnn=True)  # fails where it would fall back; GRU alike"


def changes(case: Case) -> Iterator[Change]:
    workload = case.cell.workload
    if case.record.rnn_kernel != "stepwise" or case.settings.rnn == "fused":
        return
    cells = {op["cell"] for op in workload.ops if op["op"] == "recurrent"}
    if case.framework != "torch":
        text, code = "insist on cuDNN's kernel", CUDNN
    elif case.keras:
        text = "call torch's recurrent kernel from the Keras layer"
        code = "\n".join(KERAS[cell] for cell in sorted(cells))
    elif workload.lengths:
        text, code = "keep the sequences padded, which allows the fused kernel", UNPACKED
    elif case.settings.rnn == "stepwise":
        text, code = "allow the fused kernel", TORCH
    else:
        return
    yield Change(cause="unfused_rnn", text=text, code=code, settings={"rnn": "fused"})
