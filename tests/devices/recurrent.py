"""The fused LSTM and GRU cells that torch picks off the CPU, and for which a CPU has no kernel."""

import torch

aten = torch.ops.aten


def _biased(gates, bias):
    return gates if bias is None else gates + bias


def lstm_cell(from_input, from_hidden, cell, input_bias=None, hidden_bias=None):
    gates = _biased(from_input, input_bias) + _biased(from_hidden, hidden_bias)
    enter, keep, new, show = gates.chunk(4, 1)
    enter, keep, new, show = enter.sigmoid(), keep.sigmoid(), new.tanh(), show.sigmoid()
    cell = keep * cell + enter * new
    return show * cell.tanh(), cell, torch.cat([enter, keep, new, show], 1)


def lstm_cell_backward(of_hidden, of_cell, before, after, gates, has_bias):
    enter, keep, new, show = gates.chunk(4, 1)
    of_hidden, shown = torch.zeros_like(before) if of_hidden is None else of_hidden, after.tanh()
    of_cell = _biased(of_hidden * show * (1 - shown**2), of_cell)
    parts = [
        of_cell * new * enter * (1 - enter),
        of_cell * before * keep * (1 - keep),
        of_cell * enter * (1 - new**2),
        of_hidden * shown * show * (1 - show),
    ]
    of_gates = torch.cat(parts, 1)
    return of_gates, of_cell * keep, of_gates.sum(0) if has_bias else None


def gru_cell(from_input, from_hidden, hidden, input_bias=None, hidden_bias=None):
    ours, theirs = (
        _biased(from_input, input_bias).chunk(3, 1),
        _biased(from_hidden, hidden_bias).chunk(3, 1),
    )
    reset, keep = (ours[0] + theirs[0]).sigmoid(), (ours[1] + theirs[1]).sigmoid()
    new = (ours[2] + reset * theirs[2]).tanh()
    return new + keep * (hidden - new), torch.cat([reset, keep, new, hidden, theirs[2]], 1)


def gru_cell_backward(gradient, saved, has_bias):
    reset, keep, new, hidden, recalled = saved.chunk(5, 1)
    of_keep = gradient * (hidden - new) * keep * (1 - keep)
    of_new = gradient * (1 - keep) * (1 - new**2)
    of_reset = of_new * recalled * reset * (1 - reset)
    sides = [torch.cat([of_reset, of_keep, last], 1) for last in (of_new, of_new * reset)]
    return *sides, gradient * keep, *(side.sum(0) if has_bias else None for side in sides)


FUSED_CELLS = {
    aten._thnn_fused_lstm_cell.default: lstm_cell,
    aten._thnn_fused_lstm_cell_backward_impl.default: lstm_cell_backward,
    aten._thnn_fused_gru_cell.default: gru_cell,
    aten._thnn_fused_gru_cell_backward.default: gru_cell_backward,
}
