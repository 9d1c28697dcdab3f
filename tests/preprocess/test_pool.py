import torch
from hypothesis import given
from hypothesis import strategies as st

from streampipe.preprocess.pool import Pool

NUMBERS = torch.arange(6 * 3 * 4 * 5).reshape(6, 3, 4, 5)
VIEWS = {
    "rows": lambda batch: list(batch),
    "channels last": lambda batch: list(batch.contiguous(memory_format=torch.channels_last)),
    "parts of rows": lambda batch: list(batch[:, :2, 1:]),
    "neighbours in storages of their own": lambda batch: [
        torch.frombuffer(row, dtype=batch.dtype) for row in batch.flatten(1).view(torch.uint8).numpy()
    ],
    "neighbours that are laid out differently": lambda batch: [
        row.flatten().view(3, 5, 4).transpose(1, 2) if i % 2 else row for i, row in enumerate(batch)
    ],
}


@given(
    view=st.sampled_from(list(VIEWS)),
    dtype=st.sampled_from([torch.float32, torch.bfloat16, torch.uint8]),
    spans=st.lists(st.tuples(st.integers(0, 5), st.integers(1, 6)), min_size=1, max_size=3),
    keeps_layout=st.booleans(),
)
def test_a_stack_is_torchs_and_has_memory_of_its_own(view, dtype, spans, keeps_layout):
    rows = VIEWS[view](NUMBERS.to(dtype))
    tensors = [row for first, count in spans for row in rows[first : first + count]]
    expected, stack = torch.stack(tensors), Pool(pinned=False).stacked(tensors, keeps_layout=keeps_layout)
    assert stack.dtype == dtype and torch.equal(stack, expected)
    stack.zero_()
    assert torch.equal(torch.stack(tensors), expected)
